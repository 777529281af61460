// A `cache_miss`, in words.

const REASONS = {
  new: "new prompt",
  evicted: "evicted since",
  checkpoint: "went back to a checkpoint",
  disabled: "no reuse",
};

export function describeMiss({ reason, param, offset }) {
  if (reason !== "changed") return REASONS[reason];
  if (!param) return "the template wrote other text";
  return `${param} changed${offset === null ? "" : ` at character ${offset}`}`;
}
