// A call with its reasons and their evidence. It needs no session, so an approver is shown it too.

import { KINDS, button, factList, make, passage, pieces, text, wrap } from "./dom.js";

const RTL = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]`;
const BETWEEN = String.raw`[ .,:!?\u200c\u200d-]{0,3}`;
const RTL_PROSE = new RegExp(`^"${RTL}{2}[^A-Za-z]*$`, "u");
// A phrase is right-to-left words, with at most one number between two of them.
const AFTER_PHRASE = new RegExp(`(?<=${RTL})(?!${BETWEEN}(\\d{1,20}${BETWEEN})?${RTL}).`, "gu");
const MOST_PHRASES = 5000; // in one value; more elements would stall the page

// `link(place, mark)` makes a link to a step of the session, where there is one.
export function checkView(check, { link, actions } = {}) {
  const linked = (note) => link && Number.isInteger(note.step) && [" ", link(note.step)];
  return make(
    `article.card.${check.kind}`,
    heading(check.kind, check.call.title),
    callView(check.call),
    check.notes.map((note) => make(`p.note.${note.hue ?? ""}`, text(note.text), linked(note))),
    check.reasons.map((reason) => reasonView(reason, link)),
    factList(check.facts),
    actions,
  );
}

export function heading(kind, title) {
  return make("h2", make("span.verdict", KINDS[kind]), make("code", text(title)));
}

// Left alone, one right-to-left letter would reverse the numbers, signs and JSON that follow it.
function valueView(value) {
  const element = make("dd", pieces(value));
  if (RTL_PROSE.test(element.textContent.replaceAll("\\n", ""))) return element;
  const ends = wrap(element, AFTER_PHRASE, "span.rightward", MOST_PHRASES);
  element.classList.toggle("all-rightward", ends === MOST_PHRASES);
  return element;
}

export function callView(call) {
  const rows = call.fields.map(([name, value]) => [make("dt", text(name)), valueView(value)]);
  return [
    rows.length > 0 && make("dl.arguments", rows),
    call.lookAlikes &&
      make("p.note.ask", "Look-alike letters: ", make("code", text(call.lookAlikes))),
  ];
}

function reasonView(reason, link) {
  return make(
    "section.reason",
    make("p.cause", text(reason.text)),
    make("p.source", "from ", text(reason.source)),
    reason.question && make("p.note.ask", make("b", "Decide: "), text(reason.question)),
    reason.inCall.map((value) =>
      make("figure.in-call", make("figcaption", "In the call"), passage("blockquote", value)),
    ),
    reason.evidence.map((item) => evidenceView(item, link)),
    reason.others && make("p.others", reason.others),
    reason.suggestion && make("p.instead", make("b", "Instead: "), text(reason.suggestion)),
  );
}

function evidenceView(item, link) {
  const mark = item.text.find((piece) => piece.mark);
  const where = "step" in item ? link(item.step, mark) : make("span.name", text(item.about));
  const quote = passage("blockquote", item.text);
  const more = button("button.more", () => {
    quote.replaceChildren(...passage("span", item.setting).childNodes);
    quote.tabIndex = -1;
    quote.focus({ preventScroll: true });
    more.remove();
  });
  more.append("Show more of it");
  const caption = make(
    "figcaption",
    item.alike ? "Also read: " : "Evidence in ",
    where,
    item.share && make("b.share", item.share),
  );
  return make("figure", caption, item.text.length > 0 && quote, item.setting && more);
}
