// The chats of one tenant, in the browser's IndexedDB. docs/internals/stored-data.md has the format.

const FORMAT_VERSION = 1;

const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = () => reject(request.error);
  });

// Tells of each change with the event "change", and of a failure with "error". Chats then last only as long as the tab.
class ChatStore extends EventTarget {
  #chats = new Map();
  #database = null;
  #otherTabs = null;

  async open(tenant) {
    await this.#attempt(async () => {
      const opening = indexedDB.open(`quire-${tenant}`, FORMAT_VERSION);
      opening.onupgradeneeded = () => opening.result.createObjectStore("chats", { keyPath: "id" });
      this.#database = await settled(opening);
      for (const chat of await settled(this.#database.transaction("chats").objectStore("chats").getAll())) this.#chats.set(chat.id, chat);
    });
    this.#otherTabs = new BroadcastChannel(`quire-${tenant}`);
    this.#otherTabs.onmessage = ({ data: { id, chat } }) => this.#note(id, chat, true);
    this.dispatchEvent(new Event("change"));
  }

  // The latest first.
  all = () => [...this.#chats.values()].sort((one, other) => other.updated - one.updated);
  find = (id) => this.#chats.get(id);
  save = (chat) => this.#write(chat.id, chat);
  remove = (id) => this.#write(id, null);

  #note(id, chat, isForeign) {
    if (chat) this.#chats.set(id, chat);
    else this.#chats.delete(id);
    this.dispatchEvent(new CustomEvent("change", { detail: isForeign ? id : null }));
  }

  async #write(id, chat) {
    this.#note(id, chat, false);
    this.#otherTabs?.postMessage({ id, chat });
    await this.#attempt(() => {
      const transaction = this.#database.transaction("chats", "readwrite");
      if (chat) transaction.objectStore("chats").put(chat);
      else transaction.objectStore("chats").delete(id);
      transaction.commit();
      return settled(transaction);
    });
  }

  async #attempt(work) {
    try {
      await work();
    } catch (error) {
      this.dispatchEvent(new CustomEvent("error", { detail: error }));
    }
  }
}

export const store = new ChatStore();
