// The frame around every page: navigation, the list of runs, the theme.

import { get, poll, remembered } from "./api.js";
import { chatPage } from "./chat.js";
import { comparePage } from "./compare.js";
import { fill, h, icon, slot } from "./dom.js";
import { ago, capital } from "./format.js";
import { runPage } from "./run.js";
import { startPage, workflowPage } from "./start.js";
import { dot, empty } from "./widgets.js";

const PAGES = { "": startPage, workflows: workflowPage, runs: runPage, chat: chatPage, compare: comparePage };
const PLACES = [
  ["", "plus", "New run", "n"],
  ["chat", "chat", "Chat", "c"],
  ["compare", "compare", "Compare", "m"],
];
const THEMES = ["system", "light", "dark"];
const OUTAGES = {
  0: "The studio does not answer. If it was stopped, start it again and open the address that it prints.",
  401: "This page's token is missing or out of date. Open the address that the studio printed.",
};

const main = h("main", { tabIndex: -1 });
const [list, outage] = [slot("div.runs"), h("div.outage", { role: "alert" })];
const search = h("input", {
  type: "search",
  placeholder: "Find a run",
  "aria-label": "Find a run",
  oninput: () => (search.value && (limit = Math.max(limit, 1000)), drawRuns()),
});
const links = PLACES.map(([path, symbol, label, key]) =>
  h("a", { href: `#/${path}`, "aria-keyshortcuts": `Alt+${key}` }, icon(symbol), label),
);
const theme = h("button.ghost.small", {
  onclick: () => setTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % 3]),
});
const menu = h(
  "button.ghost.square.menu",
  {
    "aria-label": "Runs",
    "aria-expanded": false,
    onclick: () => menu.setAttribute("aria-expanded", menu.ariaExpanded !== "true"),
  },
  icon("menu"),
);
let [runs, limit, page] = [null, 100, null];

function setTheme(name) {
  document.documentElement.dataset.theme = remembered("theme", name);
  fill(theme, icon("theme"), `${capital(name)} theme`);
}

function drawRuns() {
  if (!runs) return;
  const words = search.value.trim().toLowerCase();
  const shown = runs.filter((each) => `${each.title} ${each.run} ${each.status}`.toLowerCase().includes(words));
  const link = ({ run, status, title, created }) =>
    h(
      "a",
      { href: `#/runs/${run}`, "data-key": run, "aria-current": location.hash === `#/runs/${run}` ? "page" : null },
      dot(status),
      h("span", title),
      h("small", ago(created)),
    );
  const group = (title, members) => members.length > 0 && [h("h2", title), members.map(link)];
  list.show([location.hash, runs.length, shown.map((each) => [each.run, each.status, ago(each.created)])], () => [
    group(
      "Needs you",
      shown.filter((each) => each.status === "waiting"),
    ),
    group(
      "Runs",
      shown.filter((each) => each.status !== "waiting"),
    ),
    !shown.length &&
      h(
        "p.muted",
        runs.length ? "No run matches." : "No runs yet. Those that you start in a terminal appear here too.",
      ),
    runs.length === limit &&
      h("button.link", { onclick: () => ((limit += 500), dispatchEvent(new Event("changed"))) }, "Show older runs"),
  ]);
}

async function route() {
  page?.abort();
  const { signal } = (page = new AbortController());
  const key = main.contains(document.activeElement) && document.activeElement.dataset.key;
  const waiting = setTimeout(
    () =>
      !signal.aborted &&
      !view.firstChild &&
      fill(view, h("div.loading", { role: "status" }, dot("running"), "Loading")),
    250,
  );
  const view = h("div.view");
  fill(main, view);
  drawRuns();
  document.title = "metaflow studio";
  menu.setAttribute("aria-expanded", false);
  try {
    const [name, ...parts] = location.hash.replace(/^#\/?/, "").split("/").map(decodeURIComponent);
    PLACES.forEach(([path], at) =>
      links[at].setAttribute("aria-current", path === (name === "workflows" ? "" : name) ? "page" : "false"),
    );
    if (!Object.hasOwn(PAGES, name)) throw new Error("There is no such page.");
    main.focus({ preventScroll: true });
    await PAGES[name](view, signal, ...parts);
    if (key) view.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
  } catch (error) {
    if (signal.aborted) return;
    if (!("status" in error)) console.warn(error);
    const title = { 404: "Not found", 401: "The studio is locked" }[error.status] ?? "This page cannot be shown";
    fill(
      view,
      empty("alert", title, error.message, error.status !== 401 && h("a.button", { href: "#/" }, "Start a new run")),
    );
  } finally {
    clearTimeout(waiting);
  }
}

function onkeydown(event) {
  const place = event.altKey && !event.ctrlKey && !event.metaKey && PLACES.find(([, , , key]) => event.key === key);
  const typing = event.target.closest("input, textarea, select");
  if (place) location.hash = `#/${place[0]}`;
  else if (event.key === "/" && !typing) search.focus();
  else return;
  event.preventDefault();
}

fill(
  document.body,
  h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
  h(
    "nav",
    { "aria-label": "Studio" },
    h(
      "div.top",
      h("a.brand", { href: "#/" }, h("img", { src: "/icon.svg", alt: "" }), "metaflow", h("small", "studio")),
      menu,
    ),
    h("div.drawer", h("div.places", links), search, list, theme),
  ),
  h("div.stage", outage, main),
  h("div.toasts"),
);
setTheme(THEMES.includes(remembered("theme")) ? remembered("theme") : "system");
addEventListener(
  "reached",
  ({ detail }) => outage.textContent !== (OUTAGES[detail] ?? "") && runs && fill(outage, OUTAGES[detail]),
);
addEventListener("hashchange", route);
addEventListener("keydown", onkeydown);
route();
poll(new AbortController().signal, async () => {
  runs = await get(`runs?limit=${limit}`);
  drawRuns();
  return runs.some((each) => each.status === "running") ? 700 : 1500;
});
