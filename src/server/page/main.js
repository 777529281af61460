// Starts the page, and keeps it up to date with the server.

import { askForKey, get, hasKey } from "./api.js";
import { drawCache, SAMPLE_MS } from "./cache.js";
import { show } from "./chat.js";
import { setAbilities } from "./composer.js";
import { byId, element } from "./dom.js";
import { drawHistory } from "./history.js";
import { showPane } from "./panes.js";
import { store } from "./store.js";

const getView = () => get(`v1/cache/view?model=${encodeURIComponent(byId("model").value)}`);

async function start() {
  const [models, view] = await Promise.all([get("v1/models"), getView()]);
  await store.open(view.tenant);
  setAbilities(view);
  const chatting = models.data.filter((model) => model.task === "generate");
  if (!chatting.length) byId("welcome").textContent = "This server's models only embed or rerank, so there is none to chat with.";
  byId("model").replaceChildren(...(chatting.length ? chatting : models.data).map(({ id }) => element("option", { value: id }, id)));
  const last = store.find(location.hash.slice(1));
  if (last) show(last);
  drawHistory();
}

async function refresh() {
  const model = byId("model").value;
  const view = await getView();
  if (model !== byId("model").value) return;
  setAbilities(view);
  drawCache(view);
}

async function watch() {
  try {
    if (!byId("model").length) await start();
    if (!document.hidden) await refresh();
  } catch (error) {
    if (error.status === 401) {
      byId("change-key").hidden = false;
      return;
    }
    byId("usage").textContent = error.status ? error.message : "The server cannot be reached";
  }
  setTimeout(watch, SAMPLE_MS);
}

byId("model").onchange = () => refresh().catch(() => {}); // `watch` reports what lasts.
byId("change-key").onclick = () => askForKey();
byId("change-key").hidden = !hasKey();
byId("new-chat").onclick = () => {
  show(null);
  drawHistory();
  showPane("chat");
  byId("draft").focus();
};
watch();
