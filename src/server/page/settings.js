// A chat's settings, which are the values of the controls for them.

import { byId } from "./dom.js";

const numbers = [...document.querySelectorAll("#settings input")];
const thinks = () => byId("thinking").getAttribute("aria-checked") === "true";

export const readSettings = () => ({
  model: byId("model").value,
  system: byId("system").value,
  thinks: thinks(),
  sampling: Object.fromEntries(numbers.filter((input) => input.value !== "").map((input) => [input.name, Number(input.value)])),
});

export function showSettings({ model, system, thinks: isOn, sampling }) {
  if ([...byId("model").options].some((option) => option.value === model)) byId("model").value = model;
  byId("system").value = system;
  byId("thinking").setAttribute("aria-checked", isOn);
  for (const input of numbers) input.value = sampling[input.name] ?? "";
}

export function asRequest({ model, system, thinks: isOn, sampling }, messages) {
  return {
    model,
    messages: [...(system.trim() ? [{ role: "system", content: system.trim() }] : []), ...messages],
    ...sampling,
    ...(!byId("thinking").hidden && { enable_thinking: isOn }),
  };
}

byId("thinking").onclick = () => byId("thinking").setAttribute("aria-checked", !thinks());
byId("show-settings").onclick = ({ target }) => {
  byId("settings").hidden = !byId("settings").hidden;
  target.setAttribute("aria-expanded", !byId("settings").hidden);
};
