// The list of chats: search, rename, export and delete.

import { quoteFile } from "./attachments.js";
import { openId, show } from "./chat.js";
import { button, byId, element } from "./dom.js";
import { showPane } from "./panes.js";
import { asRequest } from "./settings.js";
import { store } from "./store.js";
import { asMessage } from "./turns.js";

const UNDO_MS = 15_000;

let undoTimer = null;

const textsOf = (chat) => [chat.title, ...chat.turns.flatMap((turn) => [turn.text, ...(turn.attachments ?? []).map((one) => `${one.name} ${one.text ?? ""}`)])];

function asMarkdown({ title, settings, turns }) {
  const attachment = (one) => (one.url ? `![](${one.url})` : quoteFile(one));
  const section = ({ role, text, attachments = [] }) => [`## ${role === "user" ? "You" : settings.model}`, ...attachments.map(attachment), text];
  return `${[`# ${title}`, ...(settings.system ? ["## System", settings.system] : []), ...turns.flatMap(section)].join("\n\n")}\n`;
}

// The body of a request that goes on from the chat.
const asJson = ({ settings, turns }) => `${JSON.stringify(asRequest(settings, turns.map(asMessage)), null, 2)}\n`;

function download(chat, ending, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  const name = chat.title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "chat";
  element("a", { href, download: `${name}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function rename(chat, row) {
  const field = element("input", { value: chat.title, ariaLabel: "Title", maxLength: 200 });
  field.onblur = () => {
    field.onblur = null;
    store.save(Object.assign(chat, { title: field.value.trim() || chat.title }));
  };
  field.onkeydown = ({ key }) => {
    if (key === "Escape") field.value = chat.title;
    if (key === "Escape" || key === "Enter") field.blur();
  };
  row.replaceChildren(field);
  field.select();
}

function remove(chat) {
  if (chat.id === openId()) show(null);
  store.remove(chat.id);
  const forget = () => byId("undo").replaceChildren();
  byId("undo").replaceChildren("The chat is deleted. ", button("Undo", () => {
    forget();
    store.save(chat);
  }));
  clearTimeout(undoTimer);
  undoTimer = setTimeout(forget, UNDO_MS);
}

function drawRow(chat) {
  const row = element("li");
  const title = button(chat.title, () => {
    if (chat.id !== openId()) show(chat);
    showPane("chat");
    drawHistory();
  });
  Object.assign(title, { className: "title", title: chat.title, ariaCurrent: chat.id === openId() });
  const actions = element("div", { className: "actions", hidden: true },
    button("Rename", () => rename(chat, row)),
    button("Export Markdown", () => download(chat, "md", asMarkdown(chat))),
    button("Export JSON", () => download(chat, "json", asJson(chat))),
    button("Delete", () => remove(chat)));
  const more = button("⋯", () => {
    actions.hidden = !actions.hidden;
    more.ariaExpanded = !actions.hidden;
  });
  row.append(title, Object.assign(more, { className: "more", ariaLabel: "More actions", ariaExpanded: false }), actions);
  return row;
}

export function drawHistory() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (chat) => words.every((word) => textsOf(chat).some((text) => text.toLowerCase().includes(word)));
  byId("chat-list").dataset.empty = words.length ? "No chat has those words." : "No chats yet.";
  byId("chat-list").replaceChildren(...store.all().filter(matches).map(drawRow));
}

byId("search").oninput = drawHistory;
store.addEventListener("change", drawHistory);
store.addEventListener("error", ({ detail }) => {
  byId("notice").textContent = byId("storage").textContent = `This browser could not store the chat (${detail?.name}). Export it to keep it.`;
});
