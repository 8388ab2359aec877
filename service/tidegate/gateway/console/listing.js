// A list that the service gives in pages and in no useful order: read, sorted, and shown in part.

import { button, counted, make } from "./dom.js";
import { number, progress, redraw } from "./parts.js";

const BATCH = 100; // rows that are drawn, before the reader is asked
const MOST = 50_000; // items that are kept: the first by `order`

export class Listing {
  items = [];
  read = 0;
  whole = false;
  element = make("div");
  #cursor = 0;
  #room = BATCH;

  // `op` asks for a page, and `key` tells an item from its repeat on a later one.
  constructor(view, { name, op, noun, key, order }) {
    Object.assign(this, { view, name, op, noun, key, order });
  }

  async readPage() {
    const page = await this.view.ask(this.name, { op: this.op, cursor: this.#cursor });
    const all = new Map([...this.items, ...page.items].map((item) => [this.key(item), item]));
    this.read += all.size - this.items.length;
    this.items = [...all.values()].sort(this.order).slice(0, MOST);
    this.#cursor = page.next ?? 0;
    this.whole = !this.#cursor;
  }

  // `found` are the items to show, `draw` makes their table, and `none` stands in for an empty one.
  show(found, draw, none) {
    this.latest = [found, draw, none];
    const more = () => {
      this.#room += BATCH;
      this.show(...this.latest);
    };
    const cut =
      this.read > MOST && ` Only ${number(MOST)} of all ${number(this.read)} were looked at.`;
    const part = found.length > this.#room && `The first ${number(this.#room)} of `;
    const count = make("p.count", part, counted(found.length, this.noun), ".", cut);
    redraw(
      this.element,
      !this.whole && progress(`Listing: ${counted(this.read, this.noun)} so far…`),
      found.length ? draw(found.slice(0, this.#room)) : this.whole && none,
      (found.length > 0 || cut) &&
        make("div.end", count, part && button("button.button", more, "Show more")),
    );
  }
}

export const isNamed = (item, wanted) =>
  item.names.some((name) => name.toLowerCase().includes(wanted.toLowerCase()));
