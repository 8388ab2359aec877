// Verdicts over time and by rule. Each has its word, sign and lane, so colour only repeats them.

import { counted, draw, icon, make } from "./dom.js";
import { anchor, meter, moment, named, number } from "./parts.js";

export const VERDICTS = {
  deny: "Denied",
  ask: "Asked",
  allow: "Allowed",
  grant: "Granted",
  reject: "Rejected",
  ran: "Ran",
};
const LANES = ["deny", "ask", "allow"]; // the others get one only when they have a count
const SIGNS = { grant: "allow", reject: "deny" };

const signOf = (verdict) => SIGNS[verdict] ?? verdict;
export const total = (counts) => counts.reduce((sum, count) => sum + count, 0);

export function verdictMark(verdict) {
  return make(`span.mark.${signOf(verdict)}`, icon(signOf(verdict)), VERDICTS[verdict]);
}

// Each lane has its own scale, or allows would flatten all the rest.
export function overTime({ verdicts, start, width, bars }, only) {
  const wanted = (verdict) => verdict in verdicts || (!only && LANES.includes(verdict));
  const minute = (bar) => moment(start + bar * width).slice(5, 16);
  const lanes = Object.keys(VERDICTS)
    .filter(wanted)
    .map((verdict) => {
      const counts = verdicts[verdict] ?? [];
      const peak = Math.max(0, ...counts);
      const rectangles = counts.flatMap((count, bar) => {
        const height = Math.max(count / peak, 0.08);
        const place = { x: bar + 0.1, y: 1 - height, width: 0.8, height };
        return count
          ? draw("rect", place, draw("title", {}, `${number(count)} from ${minute(bar)}`))
          : [];
      });
      const summary = peak
        ? `at most ${number(peak)}, from ${minute(counts.indexOf(peak))}`
        : "none";
      const frame = {
        class: `lane ${signOf(verdict)}`,
        viewBox: `0 0 ${bars} 1`,
        preserveAspectRatio: "none",
      };
      return [
        make("p", verdictMark(verdict), make("b", number(total(counts)))),
        draw(
          "svg",
          { ...frame, role: "img", "aria-label": `${VERDICTS[verdict]}: ${summary}` },
          rectangles,
        ),
        make("span.peak", peak > 0 && `peak ${number(peak)}`),
      ];
    });
  const each = width < 3600 ? counted(width / 60, "minute") : counted(width / 3600, "hour");
  const axis = [minute(0), `${each} a bar`, "now"].map((words) => make("span", words));
  return make("div.lanes", lanes, make("p.axis", axis));
}

export function byRule({ rules, otherRules }, narrowed) {
  const refusals = rules.filter(({ verdict }) => verdict !== "allow");
  const most = (group) => Math.max(...group.map(({ count }) => count));
  const rows = rules.map((each) => [
    verdictMark(each.verdict),
    each.rule
      ? anchor("a.name", narrowed(each), named(each.name, "code"))
      : make("span", "(others)"),
    meter(each.count / most(each.verdict === "allow" ? rules : refusals), each.verdict),
    make("b", number(each.count)),
  ]);
  return [
    make("div.rules", rows),
    otherRules > 0 && make("p.count", `and ${number(otherRules)} more`),
  ];
}
