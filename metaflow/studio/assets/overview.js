// A run's script beside its graph, under its result.

import { download } from "./api.js";
import { h, slot } from "./dom.js";
import { scores } from "./evals.js";
import { lineOf } from "./feed.js";
import { capital, text } from "./format.js";
import { graph } from "./graph.js";
import { decide } from "./requests.js";
import { estimate, models, terms } from "./terms.js";
import { listing, value } from "./values.js";
import { attempt, button, card, empty, facts, notice, problems, submitKey, tabs, toast } from "./widgets.js";

const ORIGINS = { architect: "First draft", given: "As given" };

export const lineIn = (error) => Number(/^line (\d+): /.exec(error ?? "")?.[1]) || null;

export function overview(feed, open) {
  let [picked, plain, editing] = [null, false, null];
  const [result, source, picture, notes] = [
    slot("div.stack"),
    slot("div.source"),
    slot("div.canvas"),
    slot("div.stack"),
  ];
  const element = h("div.stack", result, h("div.split", source, h("div.stack", card("Graph", null, picture), notes)));
  const approval = () => feed.requests.find((each) => each.kind === "script");

  function update() {
    const { scripts } = feed.facts;
    const script = scripts.find((each) => each.number === picked) ?? scripts.at(-1);
    const writer =
      feed.active && !picked && feed.steps.findLast((step) => step.architect && step.script > scripts.length);
    const request = script === scripts.at(-1) && approval();
    if (editing !== request?.id) editing = null;
    const failures = feed.steps.filter(
      (step) => step.status === "failed" && step.script === script?.number && !step.architect,
    );

    result.hidden = Boolean(request); // the script to approve goes first
    if (feed.scores)
      result.show([feed.edition, feed.scores.variants.map((each) => each.done)], () =>
        scores(feed.scores, (id) => feed.byId.has(id) && open([feed.byId.get(id)])),
      );
    else result.show([feed.status, feed.facts.result !== null], () => feed.facts.result !== null && resultCard(feed));
    if (editing) source.show(editing, () => editor(script, request));
    else if (writer) source.show([writer.step, writer.said], () => writing(writer, scripts.length > 0));
    else
      source.show([feed.edition, script?.number, plain, failures.length], () =>
        script ? scriptCard(script, failures) : noScript(feed),
      );
    const words = feed.active && [JSON.stringify(feed.said).length, feed.held.length];
    picture.show(
      [feed.edition, feed.version, script?.number, words],
      () =>
        graph(feed, script, (steps, line) => (steps.length ? open(steps) : showLine(script.number, line))) ??
        noGraph(feed),
    );
    notes.show([feed.edition, script?.number], () => [
      script?.report &&
        estimate(script.report, (line) =>
          h("button.link", { onclick: () => showLine(script.number, line) }, `Line ${line}`),
        ),
      request ? terms(request.details) : about(feed.facts),
    ]);
  }

  function scriptCard(script, failures) {
    const { scripts } = feed.facts;
    const marks = new Map();
    const mark = (line, tone, message) =>
      line &&
      !marks.get(line)?.some((each) => each.message === message) &&
      marks.set(line, [...(marks.get(line) ?? []), { tone, message }].slice(0, 3));
    if (script.setback === "fault") mark(lineIn(script.error), "bad", script.error.replace(/^line \d+: /, ""));
    for (const step of failures) mark(lineOf(step), "bad", step.error);
    for (const { line, severity, message } of script.report?.findings ?? [])
      mark(line, severity === "error" ? "bad" : "warn", message);
    const versions = scripts.map((each) => [
      each.number,
      `${each.number}. ${ORIGINS[each.origin] ?? capital(each.origin)}`,
    ]);
    const choose = (number) => ((picked = number === scripts.length ? null : number), update());
    const modes = [
      [false, "Changes"],
      [true, "Plain"],
    ];
    return card(
      "Script",
      [
        scripts.length > 1 && tabs(".segments", "Version", versions, script.number, choose),
        script.against && tabs(".segments", "View", modes, plain, (mode) => ((plain = mode), update())),
      ],
      script.error &&
        !lineIn(script.error) &&
        h("div.pad", notice(script.state === "revised" ? "warn" : "bad", script.error)),
      script.source && listing(script.rows, { diff: !plain, marks }),
    );
  }

  function editor(script, request) {
    const area = h("textarea.editor", {
      value: script.source,
      spellcheck: false,
      wrap: "off",
      "aria-label": "Script source",
    });
    const place = problems();
    const onsubmit = attempt(() => decide(feed.run, request, "edit", area.value), place);
    const tools = [
      button(".ghost.small", null, "Cancel", () => ((editing = null), update())),
      h("button.primary.small", { type: "submit" }, "Check my edit"),
    ];
    return h("form", { onsubmit, onkeydown: submitKey }, card("Edit the script", tools, place, area));
  }

  function edit() {
    [picked, editing] = [null, approval().id];
    update();
    const area = source.querySelector("textarea");
    area.setSelectionRange(0, 0);
    area.focus();
  }

  function showLine(number, line) {
    picked = number === feed.facts.scripts.length ? null : number;
    update();
    source.querySelector(".line[aria-current]")?.removeAttribute("aria-current");
    const found = source.querySelector(`[data-line="${Number(line)}"]`);
    if (!found) return;
    found.setAttribute("aria-current", "true");
    found.tabIndex = -1;
    found.focus({ preventScroll: true });
    found.scrollIntoView({ block: "center" });
  }

  return { element, update, edit, showLine, isEditing: () => editing !== null };
}

function writing({ said }, again) {
  const words = said ? (said.text ?? text(said.object)) : "";
  return card(
    again ? "The architect is rewriting" : "The architect is writing",
    h("span.dot", { "data-status": "running" }),
    h("div.streaming.pad", h("pre", words)),
  );
}

function noScript({ facts: { mode }, active }) {
  const why =
    mode === "program"
      ? ["A Python program", "It ran outside the sandbox, so there is no script to show."]
      : [
          active ? "Getting ready" : "No script",
          active ? "The script appears here." : "The run ended before one was written.",
        ];
  return card("Script", null, empty("workflow", ...why));
}

function noGraph({ active }) {
  return empty(
    "parallel",
    active ? "No steps yet" : "No steps",
    active ? "The graph fills in as the script runs." : "This script has called no model, tool or person.",
  );
}

function about({ inputs, mock, models: names, isolation }) {
  const rows = [
    ["Inputs", inputs.length > 0 && inputs.map((each) => h("div", each))],
    ["Models", mock ? "Invented answers (--mock)" : models(names)],
    ["Isolation", isolation && (isolation.strong ? isolation.name : `Weak: ${isolation.detail}`)],
  ];
  return card("Details", null, facts(rows));
}

function resultCard({ run, status, facts: { result } }) {
  const formats = typeof result === "string" ? ["md"] : Array.isArray(result) ? ["json", "csv", "xlsx"] : ["json"];
  const tools = [
    button(
      ".ghost.small",
      null,
      "Copy",
      async () => (await navigator.clipboard.writeText(text(result)), toast("Copied.", "good")),
    ),
    formats.map((each) =>
      button(".ghost.small", "download", each.toUpperCase(), () =>
        download(`runs/${run}/result.${each}`, `${run}.${each}`),
      ),
    ),
  ];
  const title = { partial: "Partial result", fallback: "Result of the fallback" }[status] ?? "Result";
  return card(title, tools, h("div.result", { tabIndex: 0 }, value(result)));
}
