// Finding words in all that the steps show, and marking them.

import { KINDS, counted, plain, wrap } from "./dom.js";

const MOST_MARKED = 2000; // hits in one text; the count has them all

// In any letter case, and with any white space between its words.
function patternOf(query) {
  const literal = (word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  return new RegExp(query.split(/\s+/).map(literal).join("\\s+"), "giu");
}

// A call or a step as lists of pieces. Names that every step has, such as "Time", are left out.
const callTexts = (call) => [
  [call.title],
  ...call.fields.map(([name, value]) => [name, ": ", ...value]),
  [call.lookAlikes],
];
const reasonTexts = (reason) => [
  ...["text", "source", "question", "others", "suggestion"].map((name) => [reason[name]]),
  ...reason.inCall,
  ...reason.evidence.flatMap((item) => [item.text, [item.share ?? ""]]),
];
const ownTexts = (step) => [
  step.text ?? [],
  ...[step.call, step.answers, ...(step.calls ?? [])].filter(Boolean).flatMap(callTexts),
];
const stepTexts = (step) => [
  ...ownTexts(step),
  [step.answers ? "" : (step.title ?? "")],
  [KINDS[step.kind]],
  ...(step.notes ?? []).map((note) => [note.text]),
  ...(step.reasons ?? []).flatMap(reasonTexts),
  ...step.facts.map(([, value]) => [value]),
];

// Gives a function from a query to its `pattern`, the `places` that have it, and a `summary`.
export function searcher(steps, heading) {
  const join = (texts) => texts.map((list) => plain(list).replaceAll("\0", "")).join("\0");
  const haystacks = steps.map((step) => join(stepTexts(step)));
  const above = join(heading.map((line) => [line]));
  const isCut = (piece) => typeof piece === "number" || /\0[\d,]+ more characters\0$/.test(piece);
  const cut = steps.filter((step) =>
    [...ownTexts(step), ...step.facts].some((list) => list.some(isCut)),
  ).length;
  return (query) => {
    const pattern = patternOf(query);
    const count = (haystack) => haystack.match(pattern)?.length ?? 0;
    const counts = haystacks.map(count);
    const places = counts.flatMap((hits, place) => (hits ? [place] : []));
    const hits = counts.reduce((a, b) => a + b, 0);
    const found = [
      hits > 0 && `${counted(hits, "hit")} in ${counted(places.length, "step")}`,
      count(above) > 0 && `${counted(count(above), "hit")} in the heading`,
    ];
    const missed = cut ? `. Text that was cut from ${counted(cut, "step")} was not searched` : "";
    const summary = `${found.filter(Boolean).join(", ") || "No hits"}${missed}.`;
    // The text of a step around its first hit.
    const around = (place) => {
      const at = haystacks[place].search(pattern);
      const start = haystacks[place].lastIndexOf("\0", at) + 1;
      const end = `${haystacks[place]}\0`.indexOf("\0", at);
      return [haystacks[place].slice(start, at), haystacks[place].slice(at, end)];
    };
    return { pattern, places, counts, summary, around };
  };
}

export const markHits = (block, pattern) => wrap(block, pattern, "mark.hit", MOST_MARKED);
