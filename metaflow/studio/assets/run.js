// The page of one run.

import { download, post } from "./api.js";
import { fill, h, icon, slot } from "./dom.js";
import { Feed } from "./feed.js";
import { capital, counted, dollars, duration, moment, number, tokens } from "./format.js";
import { inspector } from "./inspector.js";
import { lineIn, overview } from "./overview.js";
import { requests } from "./requests.js";
import { timeline } from "./timeline.js";
import { button, dialog, empty, figures, notice, pill, tabs, toast } from "./widgets.js";

const [MOST_FAILURES, MOST_LOGGED] = [3, 1000];

export async function runPage(main, signal, id) {
  const feed = await new Feed(id).update(signal);
  const [head, totals, asks, troubles, panel] = [
    slot("div.headline"),
    slot("div"),
    slot("div.stack"),
    slot("div.stack"),
    h("div.panel", { role: "tabpanel" }),
  ];
  const detail = inspector(feed, signal, { showLine, showSteps });
  const views = {
    overview: overview(feed, (steps) => (steps.length === 1 ? detail.open(steps[0]) : showSteps(steps))),
    timeline: timeline(feed, detail.open),
    log: log(feed),
  };
  const bar = tabs(
    ".tabs",
    "Run",
    Object.keys(views).map((name) => [name, capital(name)]),
    "overview",
    show,
  );
  let current;

  function show(name) {
    if (current !== views[name]) fill(panel, views[name].element);
    current = views[name];
    bar.mark(name);
    draw();
  }

  function showLine(script, line) {
    show("overview");
    views.overview.showLine(script, line);
  }

  function showSteps(steps) {
    show("timeline");
    views.timeline.narrow(steps);
  }

  function draw() {
    const { usage } = feed;
    document.title = `${feed.title.slice(0, 80)} · metaflow`;
    head.show([feed.edition, feed.held.length > 0], () => headline(feed));
    totals.show([usage, duration(feed.seconds)], () =>
      figures([
        ["Calls", number(usage.calls)],
        usage.reused && ["Reused", number(usage.reused)],
        ["Tokens", number(tokens(usage))],
        ["Cost", dollars(usage.cost)],
        ["Time", duration(feed.seconds)],
      ]),
    );
    asks.show([feed.requests.map((each) => each.id), feed.asked?.id && !feed.here && feed.active], () => [
      requests(feed, () => (show("overview"), views.overview.edit(), draw())),
      feed.asked &&
        feed.active &&
        !feed.here &&
        notice("warn", h("strong", "Waiting for an answer where it was started: "), feed.asked.question),
    ]);
    troubles.show(feed.edition, () => !feed.active && problemsOf(feed, showLine, showSteps));
    current.update();
    // While the script is being edited, "Approve" would run the one from before the edit.
    asks.hidden = views.overview.isEditing();
    detail.update();
  }

  fill(main, h("div.run", h("div.page", head, asks, troubles, h("div.bar", bar, totals), panel), detail.element));
  panel.addEventListener("click", () => queueMicrotask(draw));
  show("overview");
  await feed.follow(signal, draw);
}

function headline({ run, status, title, held, facts, scores }) {
  const save = async (name) => toast(`Saved ${(await post(`runs/${run}/save`, { name })).path}`, "good");
  const form = {
    title: "Save as a workflow",
    label: "Name",
    hint: "Letters, digits, _ and -. It then runs with no architect.",
    confirm: "Save",
  };
  const about = [
    h("code", run),
    moment(facts.created),
    facts.goal && facts.name,
    facts.repairs > 0 && counted(facts.repairs, "repair"),
    facts.mock && "invented answers",
  ];
  return [
    h(
      "div",
      h(
        "div.meta",
        h("span", { role: "status" }, pill(held.length ? "waiting" : status)),
        about.map((each) => each && h("span", each)),
      ),
      h("h1", { title: facts.goal }, facts.goal || title),
    ),
    h(
      "div.actions",
      facts.scripts.at(-1)?.state === "done" && button(".ghost", "save", "Save", () => dialog(form, save)),
      h(
        "a.button.ghost",
        { href: scores ? `#/compare/evals/${run}.0` : `#/compare/runs/${run}` },
        icon("compare"),
        "Compare",
      ),
      button(".ghost", "download", "Report", () => download(`runs/${run}/report`, `run-${run}.html`)),
      status === "running" && button(".danger", "stop", "Stop", () => post(`runs/${run}/stop`)),
      (status === "queued" ||
        (facts.resumable && status !== "waiting" && status !== "running" && facts.mode !== "program")) &&
        button(".primary", "play", status === "queued" ? "Start" : "Resume", () => post(`runs/${run}/resume`)),
    ),
  ];
}

function problemsOf(feed, showLine, showSteps) {
  const { run, status, error, failures, scripts } = feed.facts;
  const link = (number, line) =>
    number && line && [" ", h("button.link", { onclick: () => showLine(number, line) }, `Go to line ${line}`)];
  const culprit = scripts.findLast((each) => each.error === error);
  const failed = feed.steps.filter(
    (step) => step.status === "failed" && [null, scripts.length || 1].includes(step.script),
  );
  const lead = { fallback: "The scripts failed, so the fallback ran. ", failed: "The run failed. " }[status];
  const raise = [
    "Resume uses this studio's limits. To raise them: ",
    h("code", `metaflow resume ${run}`),
    " with a higher one.",
  ];
  return [
    error &&
      notice(
        status === "failed" ? "bad" : "warn",
        lead && h("strong", lead),
        error,
        link(culprit?.number, lineIn(error)),
        status === "limited" && h("p", raise),
      ),
    failures.length > 0 &&
      notice(
        "warn",
        h("strong", `${counted(failures.length, "step")} failed. `),
        failed.length > 0 && h("button.link", { onclick: () => showSteps(failed) }, "Show on the timeline"),
        failures
          .slice(0, MOST_FAILURES)
          .map((each) =>
            h(
              "p",
              `${each.step}: ${each.error}`,
              each.dismissed && " (the script made up for it)",
              link(scripts.length, each.line),
            ),
          ),
      ),
  ];
}

const ENTRIES = {
  "run-start": (event) => ["run", `${event.resumed ? "Resumed" : "Started"} ${moment(event.time)}`],
  script: (event) => [
    "script",
    `Script ${event.number} (${event.origin}): ${event.state}${event.error ? `\n${event.error}` : ""}`,
  ],
  phase: (event) => ["phase", event.title],
  print: (event) => ["print", event.text],
  notice: (event) => ["notice", event.text],
  asking: (event) => ["asks", event.request.question],
  finish: (event) => ["run", `${capital(event.status)}${event.error ? `: ${event.error}` : ""}`],
};

function log(feed) {
  const element = slot("section.card.log");
  function draw() {
    const entries = feed.log.filter((event) => event.type in ENTRIES);
    if (!entries.length) return empty("tool", "Nothing yet", "Phases, prints and notices appear here.");
    const row = ([kind, words]) => h("div", { "data-kind": kind }, h("small", kind), h("pre", words));
    const cut =
      entries.length > MOST_LOGGED &&
      row(["", `The last ${number(MOST_LOGGED)} of ${number(entries.length)} entries.`]);
    return [cut, entries.slice(-MOST_LOGGED).map((event) => row(ENTRIES[event.type](event)))];
  }
  return { element, update: () => element.show(feed.log.length, draw) };
}
