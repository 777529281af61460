// The panel beside the chat. It shows /v1/cache/view, which has only the caller's own part of the server.

import { byId, element } from "./dom.js";

export const SAMPLE_MS = 500;
const SAMPLES = 120;
const CELLS = 24 * 10;
const MOST_LISTED = 20;
const STATES = ["held", "leased", "cached"];
const KINDS = { full: "Full", window: "Window", latent: "Latent", recurrent: "Recurrent", pictures: "Images" };

const speeds = [];
const hits = [];
let previous = null;

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const number = bytes / 1024 ** power;
  return bytes ? `${number.toFixed(number < 10 && power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}` : "0";
}

const cell = (kind, state) => element("span", { className: `cell kind-${kind} ${state}` });

// A pool is mostly far larger than what is in it, so the map zooms out only as that grows.
function drawMap(view) {
  const parts = view.kinds.flatMap((share) => STATES.map((state) => [share.kind, state, share[`${state}_bytes`]]));
  const own = parts.reduce((sum, [, , bytes]) => sum + bytes, 0);
  const cellsAt = (unit) => parts.reduce((sum, [, , bytes]) => sum + Math.ceil(bytes / unit), 0);
  let unit = Math.max(view.page_bytes, 1024);
  while (cellsAt(unit) > CELLS) unit *= 2;

  const cells = parts.flatMap(([kind, state, bytes]) => Array.from({ length: Math.ceil(bytes / unit) }, () => cell(kind, state)));
  const rest = Math.min(CELLS - cells.length, Math.floor((view.total_bytes - own) / unit));
  byId("map").replaceChildren(...cells, ...Array.from({ length: rest }, () => element("span", { className: "cell rest" })));
  byId("usage").textContent = `${size(own)} of ${size(view.total_bytes)}`;
  byId("scale").textContent = `A square is ${size(unit)}. Grey is ${view.shared ? "not yours" : "free"}.`;
  byId("kinds").tBodies[0].replaceChildren(
    ...view.kinds.map((share) =>
      element("tr", {}, element("th", { scope: "row" }, KINDS[share.kind]),
        ...STATES.map((state) => element("td", {}, cell(share.kind, state), size(share[`${state}_bytes`])))),
    ),
  );
}

// A bar for each sample. One that is null has none, and one that is 0 has a sliver.
function plot(id, samples, value, top) {
  samples.push(value);
  samples.splice(0, samples.length - SAMPLES);
  const highest = top ?? Math.max(1, ...samples);
  const bars = samples.map((sample, at) =>
    sample === null ? "" : `M${SAMPLES - samples.length + at} 40v${-Math.max(1, (37 * sample) / highest)}h1V40z`);
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("d", bars.join(""));
  byId(id).replaceChildren(path);
  return highest;
}

function drawPlots(view, now) {
  const gained = (name) => Math.max(view[name] - (previous?.view ?? view)[name], 0);
  const speed = previous ? (1000 * gained("generated_tokens")) / (now - previous.now) : 0;
  const peak = plot("speed-plot", speeds, speed || null);
  plot("hit-plot", hits, gained("prompt_tokens") ? gained("cached_tokens") / gained("prompt_tokens") : null, 1);
  byId("speed").textContent = `${speed.toFixed(0)} now${speeds.some(Boolean) ? `, ${peak.toFixed(0)} at most` : ""}`;
  byId("hits").textContent = view.prompt_tokens ? `${((100 * view.cached_tokens) / view.prompt_tokens).toFixed(0)}% so far` : "";
  previous = { view, now };
}

function describe(request) {
  if (request.state === "waiting") return `Waiting, with ${request.prompt_tokens} tokens`;
  if (request.generated_tokens) return `Writing: ${request.generated_tokens} tokens`;
  return `Reading: ${request.computed_tokens} of ${request.prompt_tokens}`;
}

export function drawCache(view) {
  drawMap(view);
  drawPlots(view, performance.now());
  byId("counts").textContent = `${view.running} running, ${view.waiting} waiting`;
  byId("requests").replaceChildren(
    ...view.requests.slice(0, MOST_LISTED).map((request) =>
      element("li", {}, element("span", {}, describe(request)), element("span", { className: "small" }, request.id.slice(0, 17)))),
  );
}
