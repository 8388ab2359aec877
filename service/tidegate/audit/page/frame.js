// The parts of the session view that stay while the reader moves about, kept on `page` by name.

import { button, counted, draw, icon, isDecision, make, text, titleOf } from "./dom.js";
import { markHits } from "./search.js";

const LONGEST_NAME = 24; // characters that the column of names widens for

function described(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function choices(name, label, options) {
  const buttons = Object.entries(options).map(([value, words]) =>
    described(make("button", words), { value }),
  );
  return described(make(`div.choices.${name}`, buttons), { role: "group", "aria-label": label });
}

function tally(page, kind, word) {
  const found = page.placesOf[kind];
  const total = make("b", found.length.toLocaleString("en"));
  const next = () => page.select(page.next(found));
  const element = button(`button.${kind}`, next, icon(kind), total, word);
  element.disabled = !found.length;
  return element;
}

export function frame(page) {
  const { steps } = page;
  page.heading = make("div.about");
  page.panes = choices("panes", "Pane to show", { steps: "Steps", detail: "Selected step" });
  page.views = choices("views", "Steps to show", {
    all: "All steps",
    path: "Path",
    decisions: "Decisions",
    refusals: "Refusals",
  });
  page.query = described(make("input.field"), {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the session",
  });
  page.status = described(make("p.hits"), { role: "status" });
  page.overview = draw("svg", {
    class: "overview",
    viewBox: "0 0 1000 20",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Decisions over the whole session",
  });
  page.list = make("div.rows");
  page.scroller = described(make("div.scroller", page.list), {
    tabindex: 0,
    role: "listbox",
    "aria-label": "Steps",
  });
  page.detail = described(make("aside.detail"), { tabindex: 0, "aria-label": "The selected step" });

  const longest = steps.reduce((most, step) => Math.max(most, titleOf(step).length), 0);
  page.list.style.setProperty("--digits", String(steps.length).length);
  page.list.style.setProperty("--names", `${Math.min(longest, LONGEST_NAME) * 0.56 + 0.5}em`);
  const decisions = steps.filter(isDecision).length;
  const size = `${counted(steps.length - decisions, "message")}, ${counted(decisions, "decision")}`;
  const hint = (keys, does) => make("span", keys.map((key) => make("kbd", key)), ` ${does}`);
  const hints = [hint(["↑", "↓"], "step"), hint(["p", "n"], "refusal"), hint(["/"], "search")];
  const tallies = Object.entries({ allow: "allowed", ask: "asked", deny: "denied" });

  page.root.classList.add("session");
  page.root.replaceChildren(
    make("header.bar", page.heading, make("div.tally", tallies.map((each) => tally(page, ...each)))),
    page.panes,
    make(
      "section.timeline",
      make("div.controls", page.views, page.query),
      page.status,
      page.overview,
      page.scroller,
      make("footer", hints, make("span.size", size)),
    ),
    page.detail,
  );
}

export function paintHeading(page) {
  const values = [page.title, ...page.facts.map(([, value]) => value)].map((value) =>
    make("bdi", text(value)),
  );
  if (page.found) values.forEach((value) => markHits(value, page.found.pattern));
  const facts = page.facts.map(([name], at) => make("span", make("i", name), " ", values[at + 1]));
  page.heading.replaceChildren(make("h1", values[0]), make("p", facts));
}
