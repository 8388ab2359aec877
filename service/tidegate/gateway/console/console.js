// The frame: who has signed in, which screens their roles allow, and which one the address names.

import { approvals } from "./approvals.js";
import { decisions } from "./decisions.js";
import { brand, button, make } from "./dom.js";
import { anchor, empty, keepFocus, redraw, sentence, withProperties } from "./parts.js";
import { policies } from "./policies.js";
import { login, signIn, signOut } from "./service.js";
import { sessions } from "./sessions.js";
import { signInForm } from "./signin.js";
import { budgets, workers } from "./usage.js";
import { View, alarm } from "./view.js";

const CALLER_PAUSE = 5000; // milliseconds
// Each takes its view, an element to fill, and the route.
const SCREENS = new Map(
  Object.entries({ approvals, decisions, sessions, policies, budgets, workers }),
);

const nav = withProperties(make("nav"), { ariaLabel: "Screens" });
const account = make("div.account");
const main = withProperties(make("main"), { tabIndex: -1 });
let frame, screen, caller;

const titled = (name) => sentence(name).slice(0, -1);
const rolesFor = (name) => (name === "approvals" ? ["approver", "admin"] : ["admin"]);
const allows = (name) => rolesFor(name).some((role) => caller.roles.includes(role));

function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  const parts = path.split("/");
  try {
    const [name, ...ids] = parts.map(decodeURIComponent);
    return {
      name: name || "approvals",
      ids,
      query: Object.fromEntries(new URLSearchParams(query)),
    };
  } catch {
    return { name: "", ids: [] };
  }
}

async function start(notice = "") {
  for (const view of [frame, screen]) view?.leave();
  frame = screen = caller = null;
  for (const part of [nav, account, main]) part.replaceChildren();
  document.title = "Tidegate";
  const { name, ids } = route();
  if (name === "sign-in") {
    history.replaceState(null, "", "#/approvals");
    try {
      await signIn(`Link ${ids[0]}`);
    } catch (error) {
      if (!login()) notice = sentence(error.message);
    }
  }
  const me = login();
  if (!me) return main.replaceChildren(signInForm(notice, start));
  account.append(
    make("span.name", make("b", me.principal), ` in ${me.tenant}`),
    button("button", () => end("You have signed out."), "Sign out"),
  );
  const onRefused = () => end("Your sign-in has ended. Sign in again to go on.");
  frame = new View(me.token, onRefused, true); // a hidden tab's title still counts the asks
  frame.repeat(main, watchCaller);
}

function end(notice) {
  signOut();
  start(notice);
}

async function watchCaller() {
  const before = caller?.roles.join();
  caller = await frame.ask("caller");
  if (caller.roles.join() === before) showNavigation();
  else show();
  return CALLER_PAUSE;
}

function showNavigation() {
  const here = route().name;
  const waiting = caller.waiting > 0 && `${caller.waiting}${caller.more ? "+" : ""}`;
  const links = [...SCREENS.keys()].filter(allows).map((name) => {
    const badge = name === "approvals" && make("span.badge", waiting);
    const link = anchor("a", `#/${name}`, titled(name), badge);
    return withProperties(link, { ariaCurrent: name === here ? "page" : null });
  });
  redraw(nav, links);
  const title = SCREENS.has(here) ? `${titled(here)} · Tidegate` : "Tidegate";
  document.title = waiting ? `(${waiting}) ${title}` : title;
}

function show() {
  const where = route();
  showNavigation();
  if (screen?.follow?.(where)) return;
  screen?.leave();
  screen = new View(frame.token, frame.onRefused);
  const refocus = keepFocus(main);
  const box = make("div.screen");
  main.replaceChildren(box);
  if (!SCREENS.has(where.name)) box.append(empty("There is no such screen", "Check the address."));
  else if (!allows(where.name)) box.append(barred(where.name));
  else SCREENS.get(where.name)(screen, box, { ...where, roles: caller.roles });
  if (refocus()) return;
  main.scrollTop = 0;
  main.focus();
}

function barred(name) {
  const { principal, tenant } = login();
  const held = caller.roles.length ? `holds only ${caller.roles.join(", ")}` : "holds no role";
  return empty(
    "You cannot see this screen",
    `It takes the role ${rolesFor(name).join(" or ")}, and ${principal} ${held} in the tenant `,
    `${tenant}. An operator gives roles with `,
    make("code", "tidegate init roles"),
    ".",
  );
}

document.body.append(make("header.bar", brand(), nav, account), main, alarm);
addEventListener("hashchange", () => (route().name === "sign-in" ? start() : caller && show()));
addEventListener("storage", () => login()?.token !== frame?.token && start()); // in another tab
start();
