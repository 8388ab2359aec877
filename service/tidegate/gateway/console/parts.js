// What several screens are made of. Recorded text comes as `text()` takes it.

import { draw, make, text } from "./dom.js";

export const number = (value) => value.toLocaleString("en");
export const moment = (seconds) =>
  new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
export const sentence = (said) => said.replace(/^./, (c) => c.toUpperCase()).replace(/\.?$/, ".");
export const withProperties = (element, properties) => Object.assign(element, properties);
export const named = (string, kind = "span") => string && make(`${kind}.name`, text(string));

// The address of a screen: `address(["sessions", id], { q })`. Empty values are left out.
export function address(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${path.map(encodeURIComponent).join("/")}${given.size ? `?${given}` : ""}`;
}

export const anchor = (name, href, ...children) => withProperties(make(name, children), { href });

export function heading(title, about, ...tools) {
  const words = make("div", make("h1", title), about && make("p", about));
  return make("header.heading", words, make("div.tools", tools));
}

export const empty = (title, ...more) => make("div.state", make("h2", title), make("p", more));
export const panel = (title, ...children) => make("section.panel", make("h2", title), children);

export function field(caption, name, properties) {
  const input = withProperties(make("input.field"), { name, spellcheck: false, ...properties });
  input.setAttribute("autocapitalize", "none");
  return make(input.type === "checkbox" ? "label.tick" : "label", make("span", caption), input);
}

// A form whose values live in the address, so that they can be linked to and Back restores them.
export function filters(path, ...children) {
  const form = make("form.filters", children);
  form.addEventListener("change", ({ target }) => {
    if (target.matches("select, [type=checkbox]")) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const values = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    const next = address(path, Object.fromEntries(values));
    if (next === location.hash)
      dispatchEvent(new Event("hashchange")); // to read it again
    else location.hash = next;
  });
  return form;
}

export const submit = (word) => make("button.button", word);

// On a phone each row is a block, and each cell is labelled with its column.
export function table(name, columns, rows) {
  const row = (cells) =>
    cells.map((content, index) => {
      const cell = make("td", content);
      cell.dataset.column = columns[index];
      return cell;
    });
  const head = make(
    "tr",
    columns.map((column) => make("th", column)),
  );
  const body = rows.map((cells) => make("tr", row(cells)));
  return make(`table.${name}`, make("thead", head), make("tbody", body));
}

// `share` is from 0 to 1. The figure is always given in words beside it.
export function meter(share, hue) {
  const box = { class: `meter ${hue}`, viewBox: "0 0 100 1", preserveAspectRatio: "none" };
  const width = share && Math.min(Math.max(100 * share, 1), 100);
  return draw("svg", { ...box, "aria-hidden": true }, draw("rect", { width, height: 1 }));
}

export function progress(words, value, max) {
  const bar = withProperties(make("progress"), max ? { max, value } : {});
  return make("label.progress", words, bar);
}

// Leaves the box alone if nothing has changed, and else keeps the focus on the same control.
export function redraw(box, ...children) {
  const fresh = [...make("div", children).childNodes];
  const old = box.childNodes;
  if (fresh.length === old.length && fresh.every((node, at) => node.isEqualNode(old[at]))) return;
  const refocus = keepFocus(box);
  box.replaceChildren(...fresh);
  refocus();
}

// Gives a function that focuses the like of what has the focus now, and says whether there is one.
export function keepFocus(box) {
  const key = (element) => element.href || element.name || element.textContent;
  const held = box.contains(document.activeElement) && key(document.activeElement);
  return () => {
    const controls = held ? [...box.querySelectorAll("a, button, input, select")] : [];
    const same = controls.find((each) => key(each) === held);
    same?.focus({ preventScroll: true });
    return Boolean(same);
  };
}
