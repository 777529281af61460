// The conversation: what is sent, and when.

import { cancel, streamChat } from "./api.js";
import { byId } from "./dom.js";
import { Reply, UserTurn } from "./turns.js";

const turns = [];
let open = null; // The reply that is being written, and the way to drop its connection.

function followEnd(change) {
  const scroller = byId("scroller");
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

function add(turn) {
  turns.push(turn);
  byId("messages").append(turn.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function keepFirst(count) {
  open?.connection.abort();
  for (const turn of turns.splice(count)) turn.node.remove();
}

function request() {
  const system = byId("system").value.trim();
  const number = (id) => (byId(id).value === "" ? undefined : Number(byId(id).value));
  return {
    messages: [...(system ? [{ role: "system", content: system }] : []), ...turns.map((turn) => turn.message())],
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
  };
}

function setOpen(reply) {
  open = reply;
  const hadFocus = [byId("stop"), byId("send"), document.body].includes(document.activeElement);
  byId("stop").hidden = !open;
  byId("send").hidden = Boolean(open);
  if (hadFocus) byId("draft").focus();
}

async function answerFrom(count) {
  keepFirst(count);
  const asked = request();
  const own = { reply: new Reply((reply) => answerFrom(turns.indexOf(reply))), connection: new AbortController() };
  add(own.reply);
  setOpen(own);
  let frame = null;
  let problem = "";
  try {
    for await (const chunk of streamChat(asked, own.connection.signal)) {
      own.reply.take(chunk);
      frame ??= requestAnimationFrame(() => {
        frame = null;
        followEnd(() => own.reply.draw());
      });
    }
  } catch (error) {
    if (own.connection.signal.aborted) own.reply.finish = "abort";
    else problem = error instanceof TypeError ? "The server cannot be reached." : error.message;
  }
  cancelAnimationFrame(frame);
  followEnd(() => own.reply.end(problem));
  if (open !== own) return;
  setOpen(null);
  byId("announcer").textContent = own.reply.text;
}

export const isAnswering = () => open !== null;
export const clear = () => keepFirst(0);

export function send(text, images) {
  add(new UserTurn(text, images, (turn) => answerFrom(turns.indexOf(turn) + 1)));
  answerFrom(turns.length);
}

// A reply that is cancelled by its id still ends with its figures.
export function stop() {
  if (!open) return;
  const { reply, connection } = open;
  if (reply.id) cancel(reply.id).catch((error) => error.status === 404 || connection.abort());
  else connection.abort();
}
