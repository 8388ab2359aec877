// The asks that wait. Nothing moves under a finger: a new ask goes at the end, and a card keeps
// its place and its height, whatever becomes of its ask, until the reader clears it.

import { checkView } from "./check.js";
import { button, make, text } from "./dom.js";
import { address, anchor, empty, heading, redraw, sentence, withProperties } from "./parts.js";

const PAUSE = 1500; // milliseconds between polls
const ARMING = 600; // milliseconds in which a card that has just come, or moved, takes no tap
const BATCH = 25; // cards, before the reader is asked
const MOST = 500; // as many as the gateway follows
const HUES = { granted: "allow", used: "allow", rejected: "deny" };

export function approvals(view, box, { ids, roles }) {
  const only = ids.length ? ids.join("/") : null;
  const cards = new Map();
  const [list, end] = [make("div.asks"), make("div.end")];
  let room = BATCH;

  const clear = button("button.button", clearFinished, "Clear finished");
  const about = roles.includes("approver")
    ? `Calls that wait for a person${only ? "" : ", oldest first"}.`
    : "You can read these asks. To answer one takes the role approver.";
  const tool = only ? anchor("a.button", "#/approvals", "All asks") : clear;
  box.classList.add("narrow");
  box.append(heading("Approvals", about, tool), list, end);
  const showClear = () => (clear.disabled = [...cards.values()].every((card) => card.waits));
  showClear();

  function clearFinished() {
    for (const [id, card] of cards) {
      if (card.waits) card.disarm();
      else {
        card.element.remove();
        cards.delete(id);
      }
    }
    showClear();
    box.parentElement.focus();
  }

  function ending(answer) {
    if (only) {
      if (cards.size) return null;
      const [{ text: said, standing }] = answer.standings;
      const hint = standing === "gone" && " Or the link is for another tenant.";
      return empty("This ask is not waiting", text(said), hint);
    }
    if (!answer.more) {
      return !cards.size && empty("No call is waiting", "A new ask will appear here by itself.");
    }
    if (room === MOST) return make("p.state", "More asks are waiting. Clear some to see them.");
    return button("button.button", () => (room = Math.min(room + BATCH, MOST)), "Show more asks");
  }

  view.repeat(box, async () => {
    const shown = [...cards].filter(([, card]) => card.waits).map(([id]) => id);
    const asked = performance.now();
    const answer = await view.ask("asks", { shown, only, room: room - cards.size });
    for (const ask of answer.new.filter(({ id }) => !cards.has(id))) {
      cards.set(ask.id, new Card(view, ask, roles, showClear));
      list.append(cards.get(ask.id).element);
    }
    for (const standing of answer.standings) cards.get(standing.id)?.heard(standing, asked);
    redraw(end, ending(answer));
    showClear();
    return PAUSE;
  });
}

class Card {
  #standing = { standing: "pending", text: "" };
  #problem = ""; // with this reader's review
  #answered = 0; // when that was last answered, which outdates a poll from before
  #busy = false;
  #arming = 0;

  constructor(view, ask, roles, onChange) {
    Object.assign(this, { view, id: ask.id, approver: roles.includes("approver"), onChange });
    this.line = withProperties(make("p.standing"), { role: "status" });
    this.grant = button("button.button.solid.allow.grant", () => this.#review(true), "Grant");
    this.reject = button("button.button.deny.reject", () => this.#review(false), "Reject");
    this.element = checkView(ask, {
      actions: make("div.actions", this.line, this.reject, this.grant),
    });
    const whole = address(["sessions", ask.session, ask.check]);
    if (roles.includes("admin")) this.element.append(anchor("a.onward", whole, "Open its session"));
    this.disarm();
  }

  get waits() {
    return this.#standing.standing === "pending";
  }

  disarm() {
    clearTimeout(this.#arming);
    this.#arming = setTimeout(() => {
      this.#arming = 0;
      this.#show();
    }, ARMING);
    this.#show();
  }

  heard(standing, asked) {
    if (asked < this.#answered || !this.waits) return;
    if (standing.text !== this.#standing.text) this.#problem = "";
    this.#standing = standing;
    this.#show();
  }

  async #review(grant) {
    if ((grant ? this.grant : this.reject).ariaDisabled === "true") return;
    this.#busy = true;
    this.#show();
    try {
      this.#standing = await this.view.ask("review", { decision: this.id, grant });
      this.#answered = performance.now();
      this.#problem = "";
    } catch (error) {
      const outcome = error.passing ? "Your answer may not have arrived" : "Refused";
      if (this.waits) this.#problem = sentence(`${outcome}: ${error.message}`);
    }
    this.#busy = false;
    this.#show();
    this.onChange();
  }

  #show() {
    const { standing, granted } = this.#standing;
    const shut = !this.approver || !this.waits || this.#busy || this.#arming > 0;
    // Not `disabled`, which would take the keyboard's focus away.
    this.reject.ariaDisabled = shut;
    this.grant.ariaDisabled = shut || Boolean(granted);
    this.element.dataset.standing = standing;
    this.line.className = `standing ${this.#problem ? "deny" : (HUES[standing] ?? "")}`;
    redraw(
      this.line,
      make("span", this.#busy ? "Sending…" : this.#problem || text(this.#standing.text)),
    );
  }
}
