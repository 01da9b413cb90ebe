// Changes to outlines wait in the browser's storage until the server has written them.
// They outlast a reload, a crash of either side and a full disk, and sending one twice does no harm.

import { Refusal, send } from "./api.js";
import { notify } from "./dom.js";

const RETRY_MS = 3000;

export class Outbox {
  /** Each change has a key of its own, so that tabs cannot overwrite each other's. */
  constructor(studyKey) {
    this.prefix = `hepascope ${studyKey} `;
    this.sending = Promise.resolve();
    this.onSaved = () => {};
  }

  /** Oldest first. */
  get waiting() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.prefix));
    return keys.map((key) => JSON.parse(localStorage.getItem(key))).sort((a, b) => a.time - b.time);
  }

  /** Without `outline`, the change is a deletion. */
  add(slide, id, outline) {
    localStorage.setItem(this.prefix + id, JSON.stringify({ slide, id, outline, time: Date.now() }));
    return this.flush();
  }

  flush() {
    this.sending = this.sending.then(() => this.sendAll());
    return this.sending;
  }

  async sendAll() {
    clearTimeout(this.retry);
    const changes = this.waiting;
    let trouble;
    for (const change of changes) {
      const { slide, id, outline } = change;
      try {
        await send(outline ? "PUT" : "DELETE", `outlines/${id}`, { slide, ...outline });
      } catch (error) {
        if (!(error instanceof Refusal)) {
          trouble = error;
          continue;
        }
        notify(error.message);
      }
      // A newer change to this outline may have taken its place meanwhile.
      if (localStorage.getItem(this.prefix + id) === JSON.stringify(change)) localStorage.removeItem(this.prefix + id);
    }
    if (trouble) {
      notify(`${trouble.message} Your outlines are kept in this browser until they can be saved.`, { stays: true });
      this.retry = setTimeout(() => this.flush(), RETRY_MS);
    } else if (changes.length) {
      if (this.hadTrouble) notify("Your outlines are saved.");
      this.onSaved();
    }
    this.hadTrouble = Boolean(trouble);
  }
}
