// The session view: its state, and the controls that change it. Its host owns the address.

import { paintDetail } from "./detail.js";
import { isDecision, isRefused, make } from "./dom.js";
import { frame, paintHeading } from "./frame.js";
import { layOut, pathsTo, piecesOf } from "./lanes.js";
import { searcher } from "./search.js";
import { ROW, foldRows, graphGeometry, paintOverview, paintRows } from "./timeline.js";

const SHORT_SESSION = 60; // steps; a longer session opens on the path to its first refusal
const NEARBY = 2; // steps shown around each end of a path
const UNFOLD = 25; // steps that one click reveals at each end of a fold
const OPENING = 220; // characters shown of a message that is cited as a whole

// `onSelect(id, { replace })` hears of each step that the reader selects.
export function mountSession(element, data, { selected, onSelect }) {
  const page = { ...data, root: element, onSelect, unfolded: new Set() };
  page.select = (place, how) => choose(page, place, how);
  page.unfold = (first, last) => unfold(page, first, last);
  page.next = (list) => list.find((place) => place > page.selected) ?? list[0];
  index(page);
  frame(page);
  paintHeading(page);
  const destroy = listen(page);
  const first = placeOf(page, selected) ?? page.opening;
  const cites = evidenceOf(page.steps[first] ?? {}).length > 0;
  page.view = cites && page.steps.length > SHORT_SESSION ? "path" : "all";
  follow(page, selected);
  return { select: (id) => follow(page, id), destroy };
}

const evidenceOf = (step) =>
  (step.reasons ?? []).flatMap((reason) => reason.evidence).filter((item) => "step" in item);

function index(page) {
  const { steps } = page;
  const places = (test) => steps.flatMap((step, place) => (test(step) ? [place] : []));
  page.layout = layOut(page.parents);
  page.geometry = graphGeometry(page.layout);
  page.refused = places(isRefused);
  page.placesOf = {};
  for (const kind of ["allow", "ask", "deny"]) {
    page.placesOf[kind] = places((step) => step.kind === kind);
  }
  page.opening = page.placesOf.deny[0] ?? page.refused[0] ?? 0;
  page.refusedBefore = [0];
  page.citedBy = new Map();
  steps.forEach((step, place) => {
    page.refusedBefore.push(page.refusedBefore[place] + isRefused(step));
    for (const item of evidenceOf(step)) {
      item.text ??= steps[item.step].start ??= startOf(steps[item.step].text);
      if (item.alike) continue;
      if (!page.citedBy.has(item.step)) page.citedBy.set(item.step, new Set());
      page.citedBy.get(item.step).add(place);
    }
  });
}

// Without the marks, which are other reasons'.
function startOf(list) {
  const whole = list.map((piece) => piece.mark ?? piece).join("");
  const start = [...whole.slice(0, 2 * OPENING)].slice(0, OPENING).join("");
  return start === whole ? [start].filter(Boolean) : [start, "…"];
}

function placeOf(page, id) {
  const place = page.steps.findIndex((step) => [step.id, `${page.id}/${step.id}`].includes(id));
  return place < 0 ? undefined : place;
}

// Show what the host's address names.
function follow(page, id) {
  const place = placeOf(page, id);
  page.stepping = false;
  if (page.steps.length) show(page, place ?? page.opening);
  if (id && place === undefined) {
    const note = make("p.note.deny", "This session has no step with the id ", make("code", id));
    note.setAttribute("role", "alert");
    page.detail.replaceChildren(make("article.card", note));
    page.selected = -1;
    paintOverview(page);
    paintRows(page);
  } else if (!page.steps.length) {
    const note = make("p.note", "This session has recorded nothing yet.");
    page.detail.replaceChildren(make("article.card", note));
  }
  showPane(page, "detail");
}

// A run of `stepping` takes one place in the history. `mark` is the evidence to open at.
function choose(page, place, { stepping = false, mark } = {}) {
  if (!(place in page.steps)) return;
  const [before, inDetail] = [page.selected, page.detail.contains(document.activeElement)];
  if (!stepping) showPane(page, "detail");
  show(page, place, mark);
  // What had the focus is gone, or on a phone is out of sight.
  if (inDetail || (!stepping && !page.scroller.clientHeight)) page.detail.focus();
  if (place === before) return;
  page.onSelect(page.steps[place].id, { replace: stepping && page.stepping });
  page.stepping = stepping;
}

function show(page, place, mark) {
  page.selected = place;
  if (isDecision(page.steps[place]) || page.traced === undefined) trace(page, place);
  paintDetail(page, mark);
  paintOverview(page);
  refold(page);
  reveal(page);
}

// A narrow screen has room for one.
function showPane(page, pane) {
  page.root.dataset.pane = pane;
  press(page.panes, pane);
}

function press(group, value) {
  for (const choice of group.children) choice.setAttribute("aria-pressed", choice.value === value);
}

// A decision's paths stay lit while the reader looks at the messages on them.
function trace(page, place) {
  const evidence = evidenceOf(page.steps[place]);
  const worth = (item) => (item.alike ? 0 : 1 + item.text.some((piece) => piece.mark));
  evidence.sort((a, b) => worth(a) - worth(b)); // the last entry for a message is the one kept
  page.traced = place;
  page.evidence = new Map(evidence.map((item) => [item.step, item]));
  page.paths = pathsTo(page.parents, [...page.evidence.keys()], place).filter((p) => p.length);
  page.onPath = new Set(page.paths.flat());
  page.lit = piecesOf(page.layout, page.paths);
  const hue = page.steps[place].kind === "ask" ? "var(--ask)" : "var(--deny)";
  page.list.style.setProperty("--trace", hue);
}

function pathView(page) {
  const ends = (path) => [...path.slice(0, NEARBY + 1), ...path.slice(-NEARBY - 1)];
  const shown = new Set([...page.paths.flatMap(ends), ...page.evidence.keys()]);
  const reach = page.paths.length ? 0 : 3 * NEARBY;
  const alone = (place) => shown.has(place - 1) && shown.has(place + 1); // a fold would save nothing
  return (place) => shown.has(place) || alone(place) || Math.abs(place - page.traced) <= reach;
}

function currentView(page) {
  if (page.found) return (place) => page.found.counts[place] > 0;
  const test = { all: () => true, decisions: isDecision, refusals: isRefused }[page.view];
  const wanted = test ? (place) => test(page.steps[place]) : pathView(page);
  return (place) => place === page.selected || wanted(place);
}

// `cursor` is the row that the arrow keys move from, which may be a fold.
function refold(page, cursorPlace = page.selected) {
  const wanted = currentView(page);
  page.rows = foldRows(page.steps.length, (place) => wanted(place) || page.unfolded.has(place));
  page.cursor = page.rows.findIndex((row) => (row.place ?? row.last) >= cursorPlace);
  page.list.style.height = `${page.rows.length * ROW}px`;
  press(page.views, page.found ? "" : page.view);
}

function reveal(page) {
  const { scroller } = page;
  const top = page.cursor * ROW;
  if (top < scroller.scrollTop || top + ROW > scroller.scrollTop + scroller.clientHeight) {
    scroller.scrollTop = top - scroller.clientHeight * 0.7;
  }
  paintRows(page);
}

function unfold(page, first, last) {
  for (let step = 0; step < UNFOLD; step++) {
    page.unfolded.add(Math.min(first + step, last)).add(Math.max(last - step, first));
  }
  refold(page, first);
  paintRows(page);
}

function search(page, query) {
  page.search ??= query ? searcher(page.steps, [page.title, ...page.facts.map((f) => f[1])]) : null;
  page.found = query ? page.search(query) : null;
  page.status.textContent = page.found?.summary ?? "";
  page.unfolded.clear();
  paintHeading(page);
  if (page.selected >= 0) paintDetail(page);
  refold(page, page.found ? 0 : page.selected);
  reveal(page);
}

function moveCursor(page, to) {
  page.scroller.focus();
  const row = page.rows[Math.max(0, Math.min(to, page.rows.length - 1))];
  if ("place" in row) return page.select(row.place, { stepping: true });
  page.cursor = page.rows.indexOf(row);
  reveal(page);
}

function onKey(page, event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const previous = (list) => list.findLast((place) => place < page.selected) ?? list.at(-1);
  const row = page.rows[page.cursor];
  const screenful = Math.floor(page.scroller.clientHeight / ROW);
  const inSearch = {
    Enter: () => page.select((event.shiftKey ? previous : page.next)(page.found?.places ?? [])),
    ArrowDown: () => page.scroller.focus(),
  };
  const anywhere = {
    n: () => page.select(page.next(page.refused)),
    p: () => page.select(previous(page.refused)),
    "/": () => {
      showPane(page, "steps");
      page.query.focus();
    },
  };
  const inList = {
    ArrowDown: () => moveCursor(page, page.cursor + 1),
    ArrowUp: () => moveCursor(page, page.cursor - 1),
    PageDown: () => moveCursor(page, page.cursor + screenful),
    PageUp: () => moveCursor(page, page.cursor - screenful),
    Home: () => moveCursor(page, 0),
    End: () => moveCursor(page, Infinity),
    Enter: () => ("place" in row ? page.select(row.place) : page.unfold(row.first, row.last)),
  };
  let keys = target.matches("input, textarea, select") ? {} : anywhere;
  if (target === page.query) keys = inSearch;
  if (target === page.scroller || target === document.body) keys = { ...anywhere, ...inList };
  if (!Object.hasOwn(keys, key)) return;
  event.preventDefault();
  keys[key]();
}

function onOverview(page, event) {
  const { left, width } = page.overview.getBoundingClientRect();
  const perPixel = page.steps.length / width;
  const at = (event.clientX - left) * perPixel;
  const distance = (place) => Math.abs(place + 0.5 - at);
  const near = page.refused.filter((place) => distance(place) < 5 * perPixel);
  page.select(near.sort((a, b) => distance(a) - distance(b))[0] ?? Math.floor(at));
}

// Gives a function that stops it.
function listen(page) {
  if (!page.steps.length) return () => {};
  const resized = new ResizeObserver(() => reveal(page));
  const keyed = (event) => onKey(page, event);
  resized.observe(page.scroller);
  addEventListener("keydown", keyed);
  page.scroller.addEventListener("scroll", () => paintRows(page));
  page.overview.addEventListener("click", (event) => onOverview(page, event));
  page.query.addEventListener("input", () => search(page, page.query.value.trim()));
  for (const choice of page.panes.children) {
    choice.addEventListener("click", () => showPane(page, choice.value));
  }
  for (const choice of page.views.children) {
    choice.addEventListener("click", () => {
      page.view = choice.value;
      search(page, (page.query.value = ""));
    });
  }
  return () => {
    resized.disconnect();
    removeEventListener("keydown", keyed);
  };
}
