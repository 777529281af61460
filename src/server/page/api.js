// Calls the server that the page came from, with the key that the user has given.

import { byId } from "./dom.js";

const KEY = "quire.key";
const dialog = byId("key-dialog");

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

// The page starts afresh under a new key, so that nothing of the last tenant's stays on it.
export function askForKey(problem = "") {
  if (dialog.open) return;
  byId("key-problem").textContent = problem;
  dialog.onclose = () => {
    if (dialog.returnValue !== "use") return;
    sessionStorage.setItem(KEY, byId("key").value.trim());
    location.reload();
  };
  dialog.showModal();
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) askForKey(hasKey() ? "The server does not know that key." : "");
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `The server answered with status ${response.status}.`);
}

export const get = async (path) => (await call(path)).json();
export const cancel = (id) => call(`v1/requests/${encodeURIComponent(id)}/cancel`, { method: "POST" });

// The chunks of a chat's streamed reply.
export async function* streamChat(request, signal) {
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { done, value } = await reader.read();
    if (done) throw new Error("The connection was lost.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((one) => one.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
