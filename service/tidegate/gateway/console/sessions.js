// The sessions, a search of what they read, and one of them whole.

import { counted, make, text } from "./dom.js";
import { Listing, isNamed } from "./listing.js";
import { address, anchor, empty, field, filters, heading, moment, named } from "./parts.js";
import { number, progress, redraw, submit, table } from "./parts.js";
import { mountSession } from "./session.js";

const AT_ONCE = 8; // sessions searched by one request
const LOG_PATIENCE = 600_000; // milliseconds, for a request that reads whole logs

export function sessions(view, box, route) {
  if (route.ids[0]) return session(view, box, route.ids);
  const { q = "", plain } = route.query;
  const listing = new Listing(view, {
    name: "sessions",
    op: "list_sessions",
    noun: "session",
    key: (item) => item.id,
    order: (a, b) => b.used - a.used,
  });
  const searching = make("div");
  const caption = "A URL or a text that it read, or its id, owner, entity or policy";
  const asText = field("As a text, even if it looks like a URL", "plain", {
    type: "checkbox",
    checked: !!plain,
  });
  box.append(
    heading("Sessions", "The most recently used first. Times are UTC."),
    filters(
      ["sessions"],
      field(caption, "q", { type: "search", value: q, maxLength: 4096 }),
      submit("Search"),
      make("div.ticks", asText),
    ),
    searching,
    listing.element,
  );

  let searched = 0;
  view.repeat(box, async () => {
    if (!listing.whole) await listing.readPage();
    else {
      const some = listing.items.slice(searched, searched + AT_ONCE);
      const asked = { wanted: q, as_text: !!plain, sessions: some.map(({ id }) => id) };
      const found = await view.ask("search", asked, LOG_PATIENCE);
      some.forEach((item, index) => Object.assign(item, found[index]));
      searched += some.length;
    }
    const { items, whole } = listing;
    const left = q && whole && searched < items.length;
    const words = `Searched ${number(searched)} of ${counted(items.length, "session")}…`;
    redraw(searching, left && progress(words, searched, items.length));
    const found = items.filter((item) => isNamed(item, q) || item.sightings?.length || item.error);
    const none = q
      ? empty("No session fits", `None of ${number(items.length)} read it, or is named by it.`)
      : empty("No sessions yet", "One is listed here once an agent has opened it.");
    listing.show(found, (rows) => sessionTable(rows, q), !left && none);
    return left || !whole ? 0 : undefined;
  });
}

function sessionTable(items, searched) {
  const cells = (item) => {
    const [id, owner, entity, policy] = item.names;
    const first = item.sightings?.[0]?.[0];
    return [
      anchor(
        "a.opens",
        address(["sessions", item.id, ...(first ? [first] : [])]),
        named(id, "code"),
      ),
      named(owner),
      named(entity),
      named(policy, "code"),
      item.state,
      item.used > 0 && make("time", moment(item.used)),
      ...(searched ? [sightings(item)] : []),
    ];
  };
  const columns = ["Session", "Owner", "Entity", "Policy", "State", "Last used"];
  return table("sessions", [...columns, ...(searched ? ["Found"] : [])], items.map(cells));
}

function sightings({ id, sightings: found = [], more, error }) {
  if (error) return make("span.deny.hued", "Not searched: ", text(error));
  const links = found.map(([step, how, about]) =>
    anchor("a.sighting", address(["sessions", id, step]), `${how}: `, named(about)),
  );
  return [links, more > 0 && `and ${number(more)} more`];
}

function session(view, box, [id, step]) {
  view.repeat(box, async () => {
    const data = await view.ask("session", { id }, LOG_PATIENCE);
    box.className = "whole-screen";
    box.replaceChildren();
    const mounted = mountSession(box, data, {
      selected: step,
      onSelect(chosen, { replace }) {
        history[replace ? "replaceState" : "pushState"](
          null,
          "",
          address(["sessions", id, chosen]),
        );
      },
    });
    view.signal.addEventListener("abort", () => mounted.destroy());
    // Back and Forward among its steps need no second reading.
    view.follow = ({ name, ids }) => {
      if (name !== "sessions" || ids[0] !== id) return false;
      mounted.select(ids[1]);
      return true;
    };
  });
}
