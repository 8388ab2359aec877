// The panel that describes the selected step.

import { callView, checkView, heading } from "./check.js";
import {
  button,
  counted,
  factList,
  icon,
  isDecision,
  make,
  passage,
  plain,
  text,
  titleOf,
} from "./dom.js";
import { markHits } from "./search.js";

const PATH_ENDS = 2; // a long path shows this many messages at each end
const MOST_PATHS = 3; // the graph shows the rest
const MOST_LINKS = 24; // to related steps; likewise
const SEARCHED = "h2 > *, h3 code, blockquote, .arguments dt, dd, .share, p:not(.links)";

// A message opens at a hit, or else at the piece `mark`, or at what the traced decision cites.
export function paintDetail(page, mark) {
  const place = page.selected;
  const step = page.steps[place];
  const view = isDecision(step) ? decisionDetail(page, step) : messageDetail(page, step, place);
  if (page.found) view.querySelectorAll(SEARCHED).forEach((e) => markHits(e, page.found.pattern));
  page.detail.replaceChildren(view);
  page.detail.scrollTop = 0;
  mark ??= page.evidence.get(place)?.text.find((piece) => piece.mark);
  const marks = (step.text ?? []).filter((piece) => piece.mark);
  const nth = Math.max(0, marks.findLastIndex((piece) => piece.at <= mark?.at));
  const target = view.querySelector(".hit") ?? view.querySelectorAll(".whole > mark")[nth];
  if (!target) return;
  scrollWithin(target.closest("blockquote, .arguments") ?? page.detail, target);
  scrollWithin(page.detail, target);
}

// Unlike `scrollIntoView`, it moves nothing but the box.
function scrollWithin(box, element) {
  const below = element.getBoundingClientRect().top - box.getBoundingClientRect().top;
  if (below < 0 || below > box.clientHeight * 0.7) box.scrollTop += below - box.clientHeight / 3;
}

function decisionDetail(page, step) {
  const cited = page.paths.filter((path) => !page.evidence.get(path[0]).alike);
  const paths = cited.slice(0, MOST_PATHS).map((path) => pathDetail(page, path));
  return checkView(step, {
    link: (place, mark) => stepLink(page, place, mark),
    actions: paths.length > 0 && [make("h3", "Path to the call"), paths],
  });
}

function pathDetail(page, path) {
  // A decision on the way is only a junction of the drawing.
  const messages = path.filter((place) => !isDecision(page.steps[place]));
  const hidden = messages.length - 2 * PATH_ENDS;
  const links = (places) => places.map((place) => stepLink(page, place));
  const stops =
    hidden > 1
      ? [
          ...links(messages.slice(0, PATH_ENDS)),
          make("span.gap", counted(hidden, "more message")),
          ...links(messages.slice(-PATH_ENDS)),
        ]
      : links(messages);
  const items = [...stops, stepLink(page, path.at(-1))].map((stop) => make("li", stop));
  return make("ol.path", items);
}

function messageDetail(page, step, place) {
  const inputs = page.parents[place].filter((parent) => !isDecision(page.steps[parent]));
  return make(
    `article.card.${step.kind}`,
    heading(step.kind, step.title),
    step.answers && callView(step.answers),
    plain(step.text) ? passage("blockquote.whole", step.text) : make("p.gap", "no text"),
    step.calls.map((call) => [make("h3", "Calls ", make("code", text(call.title))), callView(call)]),
    related(page, "Evidence against", [...(page.citedBy.get(place) ?? [])]),
    related(page, "Nearest inputs", inputs),
    factList(step.facts),
  );
}

function related(page, title, places) {
  const more = places.length - MOST_LINKS;
  return (
    places.length > 0 && [
      make("h3", title),
      make(
        "p.links",
        places.slice(0, MOST_LINKS).map((place) => stepLink(page, place)),
        more > 0 && make("span.gap", `and ${more.toLocaleString("en")} more`),
      ),
    ]
  );
}

function stepLink(page, place, mark) {
  const step = page.steps[place];
  return button(
    "button.link",
    () => page.select(place, { mark }),
    icon(step.kind),
    step.number && make("span.number", String(step.number)),
    make("span.name", text(titleOf(step))),
  );
}
