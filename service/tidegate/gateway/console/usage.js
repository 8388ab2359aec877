// What a tenant uses: its budgets, and the workers.

import { make } from "./dom.js";
import { Listing, isNamed } from "./listing.js";
import { empty, field, filters, heading, meter, moment, named } from "./parts.js";
import { number, redraw, submit, table } from "./parts.js";

const PAUSE = 3000; // milliseconds between polls
const NEARLY = 0.8; // of a budget

export function budgets(view, box, { query: { q = "" } }) {
  const listing = new Listing(view, {
    name: "budgets",
    op: "list_budgets",
    noun: "limit",
    key: (item) => JSON.stringify([item.names, item.spent, item.used]),
    order: (a, b) => b.share - a.share,
  });
  box.append(
    heading("Budgets", "What each shared budget has spent for each key, the fullest first."),
    filters(
      ["budgets"],
      field("Part of a budget's name, key or owner", "q", { type: "search", value: q }),
      submit("Filter"),
    ),
    listing.element,
  );
  view.repeat(box, async () => {
    await listing.readPage();
    const none = listing.read
      ? empty("No budget fits", "A key that is masked cannot be found by its hidden part.")
      : empty("Nothing has been charged", "A budget is listed here once a call has spent from it.");
    listing.show(
      listing.items.filter((item) => isNamed(item, q)),
      budgetTable,
      none,
    );
    return listing.whole ? undefined : 0;
  });
}

function budgetTable(items) {
  const cells = ({ names: [name, key, owner], spent, share, used }) => [
    named(name, "code"),
    named(key),
    named(owner, "code"),
    spent,
    make(
      "span.share",
      meter(share, share >= 1 ? "deny" : share >= NEARLY ? "ask" : "allow"),
      share >= 1 ? "full" : `${Math.floor(100 * share)}%`,
    ),
    make("time", moment(used)),
  ];
  return table(
    "budgets",
    ["Budget", "Key", "Owner", "Spent", "Share", "Last charged"],
    items.map(cells),
  );
}

export function workers(view, box) {
  const [figures, list] = [make("dl.figures"), make("div")];
  box.append(
    heading("Workers", "What they hold and do for this tenant. Times are UTC."),
    figures,
    list,
  );
  view.repeat(box, async () => {
    const { status, size } = await view.ask("workers");
    const facts = {
      Workers: number(status.workers.length),
      "Sessions in the log": number(status.sessions),
      Stored: size,
      "nats-server": status.server_version,
      Replicas: number(status.replicas),
    };
    redraw(
      figures,
      Object.entries(facts).map(([name, value]) =>
        make("div", make("dt", name), make("dd", value)),
      ),
    );
    const cells = (worker) => [
      make("code", worker.id),
      `${worker.host}, pid ${worker.pid}`,
      worker.version,
      make("time", moment(worker.started)),
      ...[worker.sessions, worker.pending, worker.operations].map((count = 0) => number(count)),
      (worker.operations_per_second ?? 0).toFixed(1),
    ];
    const columns = [
      "Worker",
      "Host",
      "Version",
      "Started",
      "Sessions",
      "Pending",
      "Operations",
      "Per second",
    ];
    redraw(list, table("workers", columns, status.workers.map(cells)));
    return PAUSE;
  });
}
