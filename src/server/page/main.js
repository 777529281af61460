// Connects the page's controls.

import { askForKey, get, hasKey } from "./api.js";
import { drawCache, SAMPLE_MS } from "./cache.js";
import { clear, isAnswering, send, stop } from "./chat.js";
import { button, byId, element } from "./dom.js";
import { sendsOnEnter } from "./turns.js";

const draft = byId("draft");
const attachments = byId("attachments");

function fitDraft() {
  draft.style.height = "auto";
  draft.style.height = `${draft.scrollHeight}px`;
}

function attach(files) {
  byId("notice").textContent = "";
  for (const file of files) {
    if (byId("attach").hidden || !byId("files").accept.split(",").includes(file.type)) {
      byId("notice").textContent = byId("attach").hidden ? "This model reads only text." : `${file.name} is not a JPEG, PNG, WebP or GIF image.`;
      continue;
    }
    const reader = new FileReader();
    reader.onload = () => {
      const remove = button(element("img", { src: reader.result, alt: `Remove ${file.name}` }), () => {
        remove.remove();
        draft.focus();
      });
      attachments.append(remove);
    };
    reader.readAsDataURL(file);
  }
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const images = [...attachments.querySelectorAll("img")].map((image) => image.src);
  if (isAnswering() || (!draft.value.trim() && !images.length)) return;
  send(draft.value, images);
  draft.value = byId("notice").textContent = "";
  attachments.replaceChildren();
  fitDraft();
};

draft.oninput = fitDraft;
draft.onkeydown = (event) => {
  if (!sendsOnEnter(event)) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
draft.onpaste = (event) => {
  if (!event.clipboardData.types.includes("text/plain")) attach(event.clipboardData.files);
};
byId("chat").ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
byId("chat").ondrop = (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  attach(event.dataTransfer.files);
};
byId("attach").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  attach([...target.files]);
  target.value = "";
  draft.focus();
};

byId("stop").onclick = stop;
document.addEventListener("keydown", (event) => event.key === "Escape" && stop());
byId("change-key").onclick = () => askForKey();
byId("show-settings").onclick = ({ target }) => {
  byId("settings").hidden = !byId("settings").hidden;
  target.setAttribute("aria-expanded", !byId("settings").hidden);
};

function showPane(pane) {
  document.body.dataset.pane = pane;
  for (const tab of document.querySelectorAll("nav button")) tab.setAttribute("aria-pressed", tab.dataset.pane === pane);
}

for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => showPane(tab.dataset.pane);
byId("new-chat").onclick = () => {
  clear();
  showPane("chat");
  draft.focus();
};

async function watch() {
  try {
    if (!byId("model").textContent) byId("model").textContent = (await get("v1/models")).data[0].id;
    if (!document.hidden) {
      const view = await get("v1/cache/view");
      byId("attach").hidden = !view.takes_images;
      drawCache(view);
    }
  } catch (error) {
    if (error.status === 401) {
      byId("change-key").hidden = false;
      return;
    }
    byId("usage").textContent = error.status ? error.message : "The server cannot be reached";
  }
  setTimeout(watch, SAMPLE_MS);
}

byId("change-key").hidden = !hasKey();
watch();
