// The next message, and its attachments.

import { drawAttachment, readAttachment } from "./attachments.js";
import { isAnswering, send, stop } from "./chat.js";
import { button, byId, sendsOnEnter } from "./dom.js";

const draft = byId("draft");
const attachments = new Set();
let takesImages = false;

export function setAbilities(view) {
  takesImages = view.takes_images;
  byId("thinking").hidden = !view.thinks;
}

function fitDraft() {
  draft.style.height = "auto";
  draft.style.height = `${draft.scrollHeight}px`;
}

async function attach(files) {
  byId("notice").textContent = "";
  for (const file of [...files]) {
    try {
      const attachment = await readAttachment(file, takesImages);
      const remove = button(drawAttachment(attachment), () => {
        attachments.delete(attachment);
        remove.remove();
        draft.focus();
      });
      attachments.add(attachment);
      byId("attachments").append(Object.assign(remove, { ariaLabel: `Remove ${file.name}` }));
    } catch (error) {
      byId("notice").textContent = error.message;
    }
  }
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  if (isAnswering() || (!draft.value.trim() && !attachments.size)) return;
  byId("notice").textContent = "";
  send(draft.value, [...attachments]);
  draft.value = "";
  attachments.clear();
  byId("attachments").replaceChildren();
  fitDraft();
};
// A browser cannot point at a setting that is hidden.
byId("composer").addEventListener("invalid", () => byId("settings").hidden && byId("show-settings").click(), true);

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
  attach(target.files);
  target.value = "";
  draft.focus();
};

byId("stop").onclick = stop;
document.addEventListener("keydown", (event) => event.key === "Escape" && stop());
