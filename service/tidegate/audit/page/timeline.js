// The list of steps with the graph beside it. Only the rows in view exist, at any length.

import {
  KINDS,
  button,
  counted,
  draw,
  glyph,
  isDecision,
  make,
  passage,
  plain,
  text,
  titleOf,
} from "./dom.js";
import { markHits } from "./search.js";

export const ROW = 40; // pixels
const MARGIN = 24;
const WIDEST_PITCH = 22;
const WIDEST_GRAPH = 150;
const SPARE_ROWS = 12; // drawn beyond each edge of the view, so that scrolling shows no blank
const PREVIEW = 240; // characters; more than a row can show
const LEAD_IN = 14; // characters of a preview that come before its evidence or its hit

// The rows to show: a place, or a run of places that is folded away.
export function foldRows(count, wanted) {
  const rows = [];
  for (let place = 0; place < count; place++) {
    const last = rows.at(-1);
    if (wanted(place)) rows.push({ place });
    else if (last && "first" in last) last.last = place;
    else rows.push({ first: place, last: place });
  }
  return rows;
}

export function paintRows(page) {
  const { scrollTop, clientHeight } = page.scroller;
  const first = Math.max(0, Math.floor(scrollTop / ROW) - SPARE_ROWS);
  const last = Math.ceil((scrollTop + clientHeight) / ROW) + SPARE_ROWS;
  const shown = page.rows.slice(first, last).map((row, index) => {
    const element = "place" in row ? stepRow(page, row.place) : foldRow(page, row);
    element.style.top = `${(first + index) * ROW}px`;
    element.setAttribute("role", "option");
    element.setAttribute("aria-selected", row.place === page.selected);
    if (first + index === page.cursor) element.id = "cursor";
    return element;
  });
  page.list.replaceChildren(...shown);
  page.scroller.setAttribute("aria-activedescendant", "cursor");
}

export function graphGeometry(layout) {
  const widest = layout.reduce((most, row) => Math.max(most, row.lane), 1);
  const pitch = Math.min(WIDEST_PITCH, WIDEST_GRAPH / widest);
  return { x: (lane) => MARGIN + lane * pitch, width: MARGIN + widest * pitch + 16 };
}

function stepRow(page, place) {
  const step = page.steps[place];
  const evidence = page.evidence.get(place);
  const row = button(
    `div.row.${step.kind}`,
    () => page.select(place),
    graphCell(page, place),
    make("span.number", step.number && String(step.number)),
    make("span.name", text(titleOf(step))),
    passage("span.preview", preview(page, place)),
    isDecision(step) && make("span.tag", KINDS[step.kind], step.ending && `: ${step.ending}`),
    evidence && make("span.tag.evidence", evidence.alike ? "Also read" : "Evidence"),
  );
  row.classList.toggle("aside", page.paths.length > 0 && !page.onPath.has(place) && !evidence);
  if (page.found) markHits(row.querySelector(".preview"), page.found.pattern);
  return row;
}

// As pieces. It begins just before the step's first hit, or else its evidence.
function preview(page, place) {
  const step = page.steps[place];
  const evidence = page.evidence.get(place)?.text ?? [];
  const at = evidence.findIndex((piece) => piece.mark);
  if (page.found?.counts[place]) {
    const [before, rest] = page.found.around(place);
    return [leadIn(before), rest.slice(0, PREVIEW)];
  }
  if (at >= 0) return [leadIn(plain(evidence.slice(0, at))), ...evidence.slice(at)];
  if (isDecision(step)) {
    const fields = step.call.fields.map(([name, value]) => `${name}: ${plain(value)}`);
    return [fields.join(", ").slice(0, PREVIEW)];
  }
  const calls = step.calls.map((call) => `calls ${call.title}`).join(", ");
  return [(plain(step.text).trim() || calls).slice(0, PREVIEW)];
}

function leadIn(before) {
  const tail = [...before.slice(-2 * LEAD_IN).split("\0").at(-1)].slice(-LEAD_IN).join("");
  return tail === before ? before : `…${tail.replace(/^\S*\s/, " ")}`; // from a word's start
}

function graphCell(page, place) {
  const { lane, taps, above, down, stubIn, stubOut } = page.layout[place];
  const { x } = page.geometry;
  const middle = ROW / 2;
  const curve = (from, to, top) =>
    `M${x(from)} ${top}C${x(from)} ${top + 14} ${x(to)} ${top + 6} ${x(to)} ${top + middle}`;
  const branch = (from) => `M${x(from)} 0Q${x(from)} ${middle} ${x(lane)} ${middle}`;
  const join = (to) => `M${x(lane)} ${middle}Q${x(to)} ${middle} ${x(to)} ${ROW}`;
  const lines = [
    ...above.map((from) => [`above${from}`, `M${x(from)} 0v${middle}`]),
    ...taps.map((from) => [`tap${from}`, branch(from)]),
    ...down.flatMap((to, from) =>
      to < 0 ? [] : [[`down${from}`, from === lane ? join(to) : curve(from, to, middle)]],
    ),
  ];
  if (stubIn) lines.push(["stubIn", `M${x(lane)} ${middle}l12 -16`]);
  if (stubOut) lines.push(["stubOut", `M${x(lane)} ${middle}l12 16`]);
  const node = glyph(page.steps[place].kind, x(lane), middle);
  return graphOf(page, lines, page.lit.get(place), node);
}

function graphOf(page, lines, lit, ...nodes) {
  const isLit = (name) => Number(lit?.has(name) ?? false);
  const paths = lines
    .sort(([a], [b]) => isLit(a) - isLit(b)) // lit lines go on top
    .map(([name, d]) => draw("path", { d, class: isLit(name) ? "edge lit" : "edge" }));
  return draw("svg", { class: "graph", width: page.geometry.width, height: ROW }, paths, nodes);
}

function foldRow(page, { first, last }) {
  const leaving = page.layout[last].down;
  const lit = [...(page.lit.get(last) ?? [])].flatMap((name) =>
    name.startsWith("down") ? [leaving[name.slice("down".length)]] : [],
  );
  const lanes = new Set([...(page.layout[first - 1]?.down ?? []), ...leaving]);
  lanes.delete(-1);
  const lines = [...lanes].map((lane) => [lane, `M${page.geometry.x(lane)} 3v${ROW - 4}`]);
  const refused = page.refusedBefore[last + 1] - page.refusedBefore[first];
  const refusals = refused > 0 && `, ${counted(refused, "refusal")}`;
  return button(
    "div.row.fold",
    () => page.unfold(first, last),
    graphOf(page, lines, new Set(lit)),
    make("span.number"),
    make("span.more", counted(last - first + 1, "step"), refusals),
  );
}

// One tick for each decision, placed by how far into the session it came.
export function paintOverview(page) {
  const x = (place) => Math.round(((place + 0.5) / page.steps.length) * 1000);
  const ticks = (name, places, top) => {
    const d = [...new Set(places.map(x))].map((at) => `M${at} ${top}V20`).join("");
    return draw("path", { class: name, d });
  };
  page.overview.replaceChildren(
    ticks("here", page.selected < 0 ? [] : [page.selected], 0),
    ticks("allow", page.placesOf.allow, 14),
    ticks("ask", page.placesOf.ask, 6),
    ticks("deny", page.placesOf.deny, 6),
  );
}
