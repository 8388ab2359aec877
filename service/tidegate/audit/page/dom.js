// Making elements. Recorded text becomes text nodes here, and nowhere is it parsed as markup.

export const KINDS = {
  system: "System",
  user: "User",
  llm: "Model",
  agent: "Agent",
  result: "Result",
  error: "Error",
  refusal: "Refusal",
  allow: "Allowed",
  ask: "Ask",
  deny: "Denied",
  ran: "Ran",
};
const BLOCK = 10_000; // characters
const SIGNS = {
  allow: "M-3.2 .2l2.3 2.4 4.1-4.8",
  ask: "M-2.2-1.8a2.2 2.2 0 1 1 3.2 2q-1 .5-1 1.1M0 3.9v.1",
  deny: "M-2.8-2.8l5.6 5.6M2.8-2.8l-5.6 5.6",
  ran: "M-1.5-3l3 3-3 3",
};

export const isDecision = (step) => step.kind in SIGNS;
export const isRefused = (step) => step.kind === "deny" || step.kind === "ask";
export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// `name` is a tag and its classes, as in "div.row.selected". Empty children are left out.
export function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

export function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}

export function button(name, action, ...children) {
  const element = make(name, children);
  element.addEventListener("click", action);
  return element;
}

// What lies between two NULs names characters that could not be seen. A pile of accents would
// cover other text, and no script has more than six on a letter.
export function text(string) {
  const level = (pile) => `${[...pile].slice(0, 6).join("")}\0more accents\0`;
  const parts = string.replace(/\p{M}{7,}/gu, level).split("\0");
  return parts.map((part, at) => (at % 2 ? make("span.unseen", part) : blocks(part)));
}

// Chromium takes half a minute to lay out megabytes as one block. Each ends at a line, if it can.
function blocks(string) {
  if (string.length < 3 * BLOCK) return string;
  const parts = string.match(new RegExp(`[^]{${BLOCK / 2},${BLOCK}}\\n|[^]{1,${BLOCK}}`, "gu"));
  return parts.map((part, at) => (at && at < parts.length - 1 ? make("span.block", part) : part));
}

export function pieces(list) {
  return list.map((piece) => {
    if (typeof piece === "number") return make("span.gap", `… ${counted(piece, "character")} …`);
    return typeof piece === "string" ? text(piece) : make("mark", text(piece.mark));
  });
}

// Each paragraph of it runs in the direction of its own script.
export function passage(name, list) {
  const element = make(name, pieces(list));
  element.dir = "auto";
  return element;
}

// Puts the first hits in elements, and counts them. One may run across the edge of some evidence.
export function wrap(block, pattern, name, most) {
  const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  const hits = [];
  for (const hit of block.textContent.matchAll(pattern)) {
    if (hits.push([hit.index, hit.index + hit[0].length]) === most) break;
  }
  let offset = 0;
  for (const node of nodes) {
    const { data } = node;
    const parts = [];
    let at = 0;
    for (const [first, last] of hits) {
      const [start, end] = [Math.max(first - offset, 0), Math.min(last - offset, data.length)];
      if (start >= end) continue;
      parts.push(data.slice(at, start), make(name, data.slice(start, end)));
      at = end;
    }
    if (parts.length) node.replaceWith(...parts, data.slice(at));
    offset += data.length;
  }
  return hits.length;
}

export function factList(facts) {
  const rows = facts.map(([name, value]) => [make("dt", name), make("dd", text(value))]);
  return make("dl.facts", rows);
}

export function plain(list) {
  return list.map((piece) => (typeof piece === "number" ? " … " : (piece.mark ?? piece))).join("");
}

export function glyph(kind, x, y) {
  let shapes = [draw("circle", { r: 5 })];
  if (kind in SIGNS) {
    shapes = [draw("circle", { r: 9 }), draw("path", { d: SIGNS[kind] })];
  } else if (kind === "result" || kind === "error") {
    shapes = [draw("rect", { x: -5, y: -5, width: 10, height: 10, rx: 2 })];
  }
  return draw("g", { class: `glyph ${kind}`, transform: `translate(${x} ${y})` }, shapes);
}

export function icon(kind) {
  const attributes = { class: "icon", viewBox: "0 0 20 20", "aria-hidden": true };
  return draw("svg", attributes, glyph(kind, 10, 10));
}

export function brand() {
  const gate = draw("path", { d: "M5 23V6h18v17M14 6v7" });
  const tide = draw("path", { class: "tide", d: "M2 18q3-3.5 6 0t6 0 6 0 6 0" });
  const logo = draw("svg", { viewBox: "0 0 28 28", "aria-hidden": true }, gate, tide);
  return make("div.brand", logo, make("span", "Tidegate"));
}

export const titleOf = (step) => (isDecision(step) ? step.call.title : step.title || KINDS[step.kind]);
