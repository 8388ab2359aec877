// One visit to a screen: its requests, which end when the reader leaves, and what it says of them.

import { make } from "./dom.js";
import { sentence } from "./parts.js";
import { Failure, ask } from "./service.js";

const RETRY = 2000; // milliseconds

// It lies over the page, so that nothing moves when it appears.
export const alarm = make("p.alarm");
alarm.role = "alert";
const troubles = new Map();

function report(source, message) {
  if (message) troubles.set(source, message);
  else troubles.delete(source);
  const [first = ""] = troubles.values();
  if (alarm.textContent !== first) alarm.textContent = first;
}

export class View {
  #leaving = new AbortController();

  // `onRefused` is called when the token no longer signs anybody in.
  // With `unseen`, it goes on in a tab that is hidden.
  constructor(token, onRefused, unseen = false) {
    Object.assign(this, { token, onRefused, unseen, signal: this.#leaving.signal });
  }

  leave() {
    this.#leaving.abort();
  }

  async ask(name, body = {}, patience) {
    try {
      return await ask(this.token, name, body, this.signal, patience);
    } catch (error) {
      if (error.status === 401) this.onRefused();
      throw error;
    }
  }

  // Runs `step` until the reader leaves. It returns the milliseconds until its next turn, or
  // nothing to stop. `box` holds "Loading", or what went wrong, until the first turn has worked.
  async repeat(box, step) {
    let state = make("p.state", "Loading…");
    state.role = "status";
    box.append(state);
    for (let pause = 0; pause !== undefined && !this.signal.aborted; await this.#rest(pause)) {
      try {
        pause = await step();
        state?.remove();
        state = null;
        report(step);
      } catch (error) {
        if (this.signal.aborted) break;
        if (!(error instanceof Failure)) reportError(error);
        const said = sentence(error.message) + (error.passing ? " Trying again…" : "");
        if (state) Object.assign(state, { textContent: said, className: "state failed" });
        else report(step, `Not up to date. ${said}`);
        pause = state && !error.passing ? undefined : RETRY;
      }
    }
    report(step);
  }

  // A tab that nobody sees finishes what it is reading, and then asks nothing.
  async #rest(pause) {
    if (!pause) return;
    await new Promise((done) => setTimeout(done, pause));
    if (!document.hidden || this.unseen || this.signal.aborted) return;
    await new Promise((done) =>
      document.addEventListener("visibilitychange", done, { once: true }),
    );
  }
}
