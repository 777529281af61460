// The panel beside the chat. It shows /v1/cache/view, which has only the caller's own part of the server.

import { byId, element } from "./dom.js";
import { describeMiss } from "./misses.js";
import { store } from "./store.js";

export const SAMPLE_MS = 500;
const SAMPLES = 120;
const MOST_LISTED = 12;
const MOST_RECENT = 5;

const speeds = [];
let previous = null;

const count = (number) => number.toLocaleString("en");

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const number = bytes / 1024 ** power;
  return bytes ? `${number.toFixed(number < 10 && power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}` : "0";
}

// The parts of a bar, each to scale.
const parts = (amounts, whole) =>
  Object.entries(amounts).filter(([, amount]) => amount > 0).map(([className, amount]) => {
    const part = element("i", { className });
    part.style.width = `${(100 * amount) / whole}%`;
    return part;
  });

const bar = (amounts, whole) => element("div", { className: "bar" }, ...parts(amounts, whole));

function row(name, figure, ...more) {
  const head = element("div", { className: "head" }, element("span", { className: "name", title: name }, name), element("span", {}, figure));
  return element("li", {}, head, ...more);
}

const remark = (text, className = "") => element("p", { className: `small ${className}` }, text);

// Lists are redrawn only when they change, so that their text can be selected.
function drawList(id, rows) {
  const list = byId(id);
  const isSame = rows.length === list.children.length && rows.every((one, at) => one.isEqualNode(list.children[at]));
  if (!isSame) list.replaceChildren(...rows);
}

// The view has only the start of an id. A request from this browser goes by its chat's title.
function namer() {
  const replies = store.all().flatMap((chat) => chat.turns.filter((turn) => turn.id).map((turn) => [turn.id, chat.title]));
  return (id) => (id && replies.find(([whole]) => whole.startsWith(id))?.[1]) || id.slice(0, 21) || "a pinned prefix";
}

function drawPool(view) {
  const sum = (name) => view.kinds.reduce((total, share) => total + share[`${name}_bytes`], 0);
  const amounts = { pinned: sum("pinned"), held: sum("held") + sum("leased"), cached: sum("cached") - sum("pinned") };
  const own = amounts.pinned + amounts.held + amounts.cached;
  const percent = (100 * own) / view.total_bytes;
  const share = percent > 0 && percent < 1 ? "under 1" : percent.toFixed(0);
  byId("usage").textContent = view.total_bytes ? `${size(own)} of ${size(view.total_bytes)}, ${share}%` : "The model is not loaded";
  byId("map").replaceChildren(...parts(amounts, view.total_bytes));
  const entries = [
    ["held", "In use", amounts.held],
    ["cached", "Cached", amounts.cached],
    ["pinned", "Pinned", amounts.pinned],
    ["rest", view.shared ? "Not yours" : "Free", view.total_bytes - own],
  ];
  drawList("legend", entries.map(([className, name, bytes]) => element("li", { className: "key" }, element("i", { className }), `${name} ${size(bytes)}`)));
}

function drawRecent(view, nameOf) {
  byId("hits").textContent = view.prompt_tokens ? `${((100 * view.cached_tokens) / view.prompt_tokens).toFixed(0)}% of tokens reused` : "";
  drawList("recent", view.recent.slice(0, MOST_RECENT).map(({ id, prompt_tokens: read, cached_tokens: cached, cache_miss: miss }) =>
    row(nameOf(id), `${count(cached)} of ${count(read)}`, bar({ hit: cached }, read), miss ? remark(`Miss: ${describeMiss(miss)}`, miss.reason) : remark("Hit"))));
}

function drawConversations({ conversations, pins }, nameOf) {
  const longest = Math.max(...conversations.map((one) => one.tokens));
  const rows = conversations.slice(0, MOST_LISTED).map(({ id, tokens, shared_tokens: shared, shares_with: other }) =>
    row(nameOf(id), `${count(tokens)} tokens`, bar({ shared, cached: tokens - shared }, longest), shared ? remark(`Shares ${count(shared)} with ${nameOf(other)}`) : ""));
  if (conversations.length > MOST_LISTED) rows.push(element("li", { className: "small" }, "And older ones."));
  drawList("conversations", rows);
  byId("pinned").hidden = !pins.length;
  drawList("pins", pins.map((pin) => row(pin.name, pin.held ? `${count(pin.tokens)} tokens` : "Not in memory")));
}

function describe(request) {
  if (request.state === "waiting") return `Waiting, with ${count(request.prompt_tokens)} tokens`;
  if (request.generated_tokens) return `Writing: ${count(request.generated_tokens)} tokens`;
  return `Reading: ${count(request.computed_tokens)} of ${count(request.prompt_tokens)}`;
}

function drawSpeed(view, now) {
  const speed = previous ? (1000 * Math.max(view.generated_tokens - previous.view.generated_tokens, 0)) / (now - previous.now) : 0;
  previous = { view, now };
  speeds.push(speed);
  speeds.splice(0, speeds.length - SAMPLES);
  const peak = Math.max(...speeds);
  const bars = speeds.map((sample, at) => (sample ? `M${SAMPLES - speeds.length + at} 40v${-Math.max(1, (37 * sample) / peak)}h1V40z` : ""));
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("d", bars.join(""));
  byId("speed-plot").replaceChildren(path);
  byId("speed").textContent = `${speed.toFixed(0)} tokens a second${peak ? `, and at most ${peak.toFixed(0)} in the last minute` : ""}`;
}

export function drawCache(view) {
  const nameOf = namer();
  drawPool(view);
  drawRecent(view, nameOf);
  drawConversations(view, nameOf);
  byId("counts").textContent = `${view.running} running, ${view.waiting} waiting`;
  drawList("requests", view.requests.slice(0, MOST_LISTED).map((request) => row(nameOf(request.id), describe(request))));
  drawSpeed(view, performance.now());
}
