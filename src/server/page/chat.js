// The chat that is open: what is sent, and when.

import { cancel, streamChat } from "./api.js";
import { byId } from "./dom.js";
import { asRequest, readSettings, showSettings } from "./settings.js";
import { store } from "./store.js";
import { asMessage, Reply, UserTurn } from "./turns.js";

const TITLE_LENGTH = 80;

let chat = null; // None before its first message.
let open = null; // The reply that is being written, and the way to drop its connection.

export const openId = () => chat?.id;
export const isAnswering = () => open !== null;

function followEnd(change) {
  const scroller = byId("scroller");
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

function draw(data, at) {
  const turn = data.role === "user" ? new UserTurn(data, () => answerFrom(at + 1)) : new Reply(data, () => answerFrom(at));
  byId("messages").append(turn.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  return turn;
}

const add = (data) => draw(data, chat.turns.push(data) - 1);

function setOpen(reply) {
  open = reply;
  const hadFocus = [byId("stop"), byId("send"), document.body].includes(document.activeElement);
  byId("stop").hidden = !open;
  byId("send").hidden = Boolean(open);
  if (hadFocus) byId("draft").focus();
}

async function answerFrom(count) {
  open?.connection.abort();
  const own = Object.assign(chat, { settings: readSettings(), updated: Date.now() });
  own.turns.splice(count);
  for (const node of [...byId("messages").children].slice(count)) node.remove();
  const request = asRequest(own.settings, own.turns.map(asMessage));
  const reply = add(Reply.blank());
  const connection = new AbortController();
  setOpen({ reply, connection });
  store.save(own);
  let frame = null;
  let problem = "";
  try {
    for await (const chunk of streamChat(request, connection.signal)) {
      reply.take(chunk);
      frame ??= requestAnimationFrame(() => {
        frame = null;
        followEnd(() => reply.draw());
      });
    }
  } catch (error) {
    if (connection.signal.aborted) reply.finish = "abort";
    else problem = error instanceof TypeError ? "The server cannot be reached." : error.message;
  }
  cancelAnimationFrame(frame);
  followEnd(() => reply.end(problem));
  if (store.find(own.id)) store.save(own); // Unless it has been deleted meanwhile.
  if (open?.reply !== reply) return;
  setOpen(null);
  byId("announcer").textContent = reply.data.text;
}

// Without a chat it starts a new one, with the settings as they are.
export function show(stored) {
  open?.connection.abort();
  setOpen(null);
  chat = stored ?? null;
  history.replaceState(null, "", chat ? `#${chat.id}` : location.pathname);
  if (chat) showSettings(chat.settings);
  byId("messages").replaceChildren();
  chat?.turns.forEach((data, at) => draw(data, at).showEnded?.());
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

export function send(text, attachments) {
  if (!chat) {
    const title = (text.trim() || attachments[0].name).replace(/\s+/g, " ").slice(0, TITLE_LENGTH);
    show({ id: crypto.getRandomValues(new BigUint64Array(1))[0].toString(36), title, settings: readSettings(), turns: [] });
  }
  add({ role: "user", text, attachments });
  answerFrom(chat.turns.length);
}

// A reply that is cancelled by its id still ends with its figures.
export function stop() {
  if (!open) return;
  const { reply, connection } = open;
  if (reply.data.id) cancel(reply.data.id).catch((error) => error.status === 404 || connection.abort());
  else connection.abort();
}

// Another tab has changed it.
store.addEventListener("change", ({ detail: id }) => id && id === chat?.id && !open && show(store.find(id)));
window.addEventListener("pagehide", () => open && store.save(chat));
