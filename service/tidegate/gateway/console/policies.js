// The floor and the published policies, each with its source, its history and its shadow.

import { feedProgress } from "./decisions.js";
import { total } from "./charts.js";
import { make, text } from "./dom.js";
import { address, anchor, empty, heading, meter, moment, named } from "./parts.js";
import { number, panel, redraw, table, withProperties } from "./parts.js";

const PAUSE = 5000; // milliseconds between polls
const CHANGES = { "+": "added", "-": "removed", "@": "place" };
const HOW = { push: "Pushed", promote: "Promoted", rollback: "Rolled back", clear: "Cleared" };

// A policy may be named "floor", so the floor itself is told by the query.
const addressOf = (name, revision) =>
  address(name === null ? ["policies"] : ["policies", name], {
    floor: name === null && 1,
    revision,
  });
const since = ({ by, time }) => `by ${by} at ${moment(time)} UTC`;

export function policies(view, box, { ids, query }) {
  if (ids[0] || query.floor) return policy(view, box, ids[0] || null, query.revision ?? "");
  const list = make("div");
  box.append(
    heading(
      "Policies",
      "The floor binds every session. A session chooses one of the others by name.",
    ),
    list,
  );
  view.repeat(box, async () => {
    const found = await view.ask("policies");
    const rows = found.map(({ name, title, live, shadow }) => [
      anchor("a.opens", addressOf(name), name === null ? "The floor" : named(title, "code")),
      live ? make("code", live.revision) : "none",
      live?.by,
      live && make("time", moment(live.time)),
      shadow && make("span.tag.ask", "on trial"),
    ]);
    const none = empty(
      "No policy has been published",
      "Publish one with ",
      make("code", "tidegate policy push"),
      ".",
    );
    redraw(
      list,
      table("policies", ["Policy", "In force", "By", "Since", "Shadow"], rows),
      !found[1] && none,
    );
    return PAUSE;
  });
}

function policy(view, box, name, revision) {
  const [top, trial, rest, outcomes] = [make("div"), make("div"), make("div.columns"), make("div")];
  box.append(top, trial, rest);
  view.repeat(box, async () => {
    const { title, live, shadow, changes, ...shown } = await view.ask("policy", { name, revision });
    const about = live
      ? ["Revision ", make("code", live.revision), ` was put in force ${since(live)}.`]
      : "None is in force.";
    top.append(
      heading(
        name === null ? "The floor" : named(title, "code"),
        about,
        anchor("a.button", "#/policies", "All policies"),
      ),
    );
    if (shadow) {
      const same = make("p", "Its text differs only in what is masked, or in its file's name.");
      trial.append(
        make(
          "div.columns",
          panel(
            "What the shadow changes",
            changes.length ? changes.map((each) => fileView(each, true, true)) : same,
          ),
          panel(
            "What the shadow would have answered",
            make(
              "p.count",
              anchor("a", addressOf(name, shadow.revision), make("code", shadow.revision)),
              ` was put on trial ${since(shadow)}.`,
            ),
            outcomes,
          ),
        ),
      );
      followShadow(view, outcomes, shadow.revision);
    }
    const which =
      shown.revision === live?.revision
        ? "In force"
        : ["Not in force: ", make("code", shown.revision)];
    rest.append(
      shown.revision
        ? panel(
            which,
            shown.files.map((each) => fileView(each, false, !each[0].startsWith("Included"))),
          )
        : empty("There is no floor", "Set one with ", make("code", "tidegate policy floor"), "."),
      panel(
        "History",
        shown.history.length ? historyView(name, shown) : make("p.count", "No change yet."),
      ),
    );
  });
}

function fileView([name, lines], isDiff, open) {
  const kind = (line) => (isDiff && CHANGES[line[0]]) || "";
  const code = make(
    `div.source-lines.${isDiff ? "diff" : "numbered"}`,
    lines.map((line) => make(`div.${kind(line)}`, text(line))),
  );
  return withProperties(make("details", make("summary", named(name)), code), { open });
}

function historyView(name, { history, revision }) {
  const entry = (change) => {
    const link =
      change.revision &&
      anchor("a", addressOf(name, change.revision), make("code", change.revision));
    if (link) link.ariaCurrent = change.revision === revision ? "true" : null;
    return make("li", link, make("p.count", `${HOW[change.how]} ${since(change)}`));
  };
  return make("ol.history", history.map(entry));
}

function followShadow(view, box, revision) {
  const reading = feedProgress();
  view.repeat(box, async () => {
    const { left, shadows } = await view.ask("decisions", { since: "7d" });
    const counts = shadows.filter(([of]) => of === revision);
    const all = total(counts.map(([, , count]) => count));
    const rows = counts.map(([, outcome, count]) => [
      make("span", outcome.replace("->", "→")),
      meter(count / all, outcome === "same" ? "agent" : "ask"),
      make("b", number(count)),
    ]);
    const differences = anchor(
      "a.onward",
      address(["decisions"], { since: "7d", shadow: revision }),
      "See where it differs",
    );
    const said = make(
      "p.count",
      all ? "In the last 7 days:" : "It has seen no check in the last 7 days.",
    );
    redraw(
      box,
      left ? reading(left) : [said, all > 0 && [make("div.outcomes", rows), differences]],
    );
    return left ? 0 : PAUSE;
  });
}
