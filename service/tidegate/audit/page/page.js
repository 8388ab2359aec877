// The session view as a file of its own, with the selected step after the `#` of its address.

import { brand } from "./dom.js";
import { mountSession } from "./session.js";

function linkedId() {
  const written = location.hash.slice(1);
  try {
    return decodeURIComponent(written);
  } catch {
    return written; // a session's id may hold a bare `%`
  }
}

const recorded = JSON.parse(document.getElementById("data").textContent);
const mounted = mountSession(document.querySelector("main"), recorded, {
  selected: linkedId(),
  onSelect: (id, { replace }) => history[replace ? "replaceState" : "pushState"](null, "", `#${id}`),
});
document.querySelector(".bar").prepend(brand());
document.title = `${recorded.title.replaceAll("\0", " ")} · Tidegate`;
addEventListener("hashchange", () => mounted.select(linkedId()));
