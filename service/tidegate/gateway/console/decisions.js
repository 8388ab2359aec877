// The live feed, with its filters and its charts.

import { VERDICTS, byRule, overTime, total, verdictMark } from "./charts.js";
import { button, counted, make } from "./dom.js";
import { address, anchor, empty, field, filters, heading, moment, named } from "./parts.js";
import { number, panel, progress, redraw, submit, table, withProperties } from "./parts.js";

const PAUSE = 2000; // milliseconds between polls
const LATE = 120; // seconds; workers look at even an idle tenant's feed every minute
const BATCH = 100; // rows
const MOST = 1000; // as many as the gateway keeps
const SPANS = {
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
};

export function decisions(view, box, { query }) {
  const { since = "24h", verdict, rule = "", tool = "", entity = "", shadow = "" } = query;
  const unenforced = Boolean(query.unenforced);
  const wanted = { since, verdict: verdict || null, rule, tool, entity, shadow, unenforced };
  const [late, charts, list] = [make("p.note.ask"), make("div.charts"), make("div")];
  let [rows, paused, current] = [BATCH, false, false];

  const pause = button("button.button", togglePause, "Pause");
  function togglePause() {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
  }

  function showMore() {
    rows = Math.min(rows + BATCH, MOST);
    current = false; // so that the next turn draws, even if paused
  }

  const form = filters(
    ["decisions"],
    choice("Period", "since", SPANS, since),
    choice("Verdict", "verdict", { "": "Any", ...VERDICTS }, verdict ?? ""),
    field("Rule", "rule", { value: rule }),
    field("Tool", "tool", { value: tool }),
    field("Entity", "entity", { value: entity }),
    submit("Filter"),
    make(
      "div.ticks",
      field("A shadow differs", "shadow", {
        type: "checkbox",
        value: shadow || "any",
        checked: !!shadow,
      }),
      field("Not enforced", "unenforced", { type: "checkbox", checked: unenforced }),
      Object.keys(query).length > 0 && anchor("a", "#/decisions", "Clear the filters"),
    ),
  );
  const about = "Every check and review, newest first. Times are UTC.";
  box.append(heading("Decisions", about, pause), form, late, charts, list);

  const reading = feedProgress();
  view.repeat(box, async () => {
    if (paused && current) return PAUSE / 4;
    const answer = await view.ask("decisions", { ...wanted, rows });
    if (answer.left) {
      if (!current) redraw(list, reading(answer.left));
      return 0;
    }
    if (paused && current) return PAUSE / 4;
    current = true;
    const minutes = counted(Math.round(answer.lag / 60), "minute");
    redraw(late, answer.lag > LATE && `The feed is behind: it may lack the last ${minutes}.`);
    const narrowed = (each) => address(["decisions"], { ...query, rule: each.rule });
    const all = total(Object.values(answer.verdicts).flat());
    redraw(
      charts,
      all > 0 && panel("Over time", overTime(answer, verdict)),
      answer.rules.length > 0 && panel("By rule", byRule(answer, narrowed)),
    );
    redraw(
      list,
      answer.rows.length ? [rowTable(answer.rows), ending(answer.rows.length, all)] : none(),
    );
    return PAUSE;
  });

  function ending(shown, all) {
    const more = shown < all && rows < MOST && button("button.button", showMore, "Show more");
    const said =
      shown < all ? `The newest ${number(shown)} of ${number(all)}.` : counted(all, "row");
    const hint = shown < all && !more && " Narrow the filters, or use `tidegate decisions`.";
    return make("div.end", make("p.count", said, hint), more);
  }

  function none() {
    const filtered = Object.keys(query).some((name) => name !== "since");
    const title = filtered ? "No decision fits these filters" : "No decisions in this period";
    return empty(title, "New ones will appear here by themselves.");
  }
}

// Gives a function that shows how far the first reading of the feed has come.
export function feedProgress() {
  let most = 0;
  return (left) => {
    most = Math.max(most, left);
    return progress("Reading the feed…", most - left, most);
  };
}

function choice(caption, name, options, value) {
  const items = Object.entries(options).map(([key, word]) => new Option(word, key));
  const select = withProperties(make("select.field", items), { name, value });
  return make("label", make("span", caption), select);
}

function rowTable(rows) {
  const cells = (row) => [
    verdictMark(row.verdict),
    [
      anchor("a.opens", address(["sessions", row.session, row.step]), named(row.call, "code")),
      row.notes.map((note) => make("span.tag.ask", note.replace("->", "→"))),
    ],
    named(row.rules, "code"),
    named(row.where, "code"),
    named(row.who),
    named(row.entity),
    make("time", moment(row.time)),
  ];
  const columns = ["Verdict", "Call", "Rule", "Session", "Principal", "Entity", "Time"];
  return table("feed", columns, rows.map(cells));
}
