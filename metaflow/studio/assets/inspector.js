// One step: what the model saw and said, how that was checked, and what it took.

import { get, parse } from "./api.js";
import { fill, h, icon, slot } from "./dom.js";
import { labelOf, lineOf, wasReused } from "./feed.js";
import { capital, counted, dollars, duration, number, text } from "./format.js";
import { long } from "./values.js";
import { figures, notice, pill } from "./widgets.js";

const MOST_CHILDREN = 30;

export function inspector(feed, signal, { showLine, showSteps }) {
  let [step, opener, asked] = [];
  const [head, summary, live, detail] = [slot("header"), slot("div"), slot("div"), h("div.turns")];
  const element = h(
    "aside.inspector",
    { "aria-label": "Step", tabIndex: -1, hidden: true },
    head,
    h("div.body", summary, detail, live),
  );
  addEventListener(
    "keydown",
    (event) => event.key === "Escape" && step && !document.querySelector("dialog") && close(),
    { signal },
  );

  function open(chosen) {
    if (!element.contains(document.activeElement)) opener = document.activeElement;
    [step, element.hidden, asked] = [chosen, false, null];
    fill(detail);
    update();
    element.focus({ preventScroll: true });
  }

  function close() {
    [step, element.hidden] = [null, true];
    (opener?.isConnected
      ? opener
      : document.querySelector(`[data-key="${CSS.escape(opener?.dataset.key ?? "")}"]`)
    )?.focus();
  }

  function update() {
    if (!step) return;
    const status = feed.statusOf(step);
    const state = [step.step, status, step.retries, step.children.length];
    head.show(state, () => [
      h("span.badge", icon(step.kind)),
      h("div", h("h2", labelOf(step)), h("small", [step.kind, step.item, step.step].filter(Boolean).join(" · "))),
      pill(status),
      h("button.ghost.square", { onclick: close, "aria-label": "Close", "data-key": "close" }, icon("close")),
    ]);
    summary.show(state, () => overview(step));
    live.show(
      [state, step.said],
      () => status === "running" && !step.children.length && streaming(step.said, feed.here),
    );
    if (asked !== String(state)) load((asked = String(state)));
  }

  async function load(state) {
    const shown = step;
    const content = await get(`runs/${feed.run}/steps/${encodeURIComponent(step.step)}`, signal).then(
      (found) => turns(shown, found),
      (error) => notice("bad", error.message),
    );
    if (state === asked) fill(detail, content);
  }

  function overview(shown) {
    const { usage, children } = shown;
    const line = lineOf(shown);
    const paid = usage?.calls > 0;
    const link = (other) => h("button.link", { onclick: () => open(other) }, labelOf(other));
    const inside =
      children.length > MOST_CHILDREN
        ? h("button.link", { onclick: () => showSteps(children) }, counted(children.length, "step"))
        : children.map(link);
    return [
      figures([
        ["Time", shown.finished && duration(shown.finished - shown.started)],
        paid && ["Tokens in", `${usage.estimated ? "≈ " : ""}${number(usage.input_tokens)}`],
        paid && ["Tokens out", number(usage.output_tokens)],
        paid && ["Cost", dollars(usage.cost)],
        (paid || wasReused(shown)) && ["Re-asks", shown.retries],
        (paid || wasReused(shown)) && ["Reused", wasReused(shown) ? "yes" : usage.reused ? "in part" : "no"],
      ]),
      h(
        "p.relations",
        line &&
          h(
            "span",
            h("button.link", { onclick: () => showLine(shown.script, line) }, `Line ${line}`),
            " of the script",
          ),
        shown.above && h("span", "Within ", link(shown.above)),
        children.length > 0 && h("span", "Holds ", inside),
      ),
      shown.error && notice("bad", shown.error),
    ];
  }

  return { element, open, update };
}

const message = (who, content, spec = "") => h(`div.message${spec}`, h("h4", who), long("pre", text(content) ?? ""));

function streaming(said, here) {
  if (said) return h("div.message.reply.streaming", h("h4", "Writing"), h("pre", said.text ?? text(said.object)));
  return h(
    "p.muted",
    here ? "Waiting for the reply…" : "Another process runs this step. Its reply appears when it is whole.",
  );
}

function turns({ complaints, error }, { calls, tools }) {
  const models = calls.filter((call) => call.kind === "model");
  // A replay may record a call again, and the last one is the one that counted.
  const [call, result] = ["tool-call", "tool-result"].map((type) => tools.findLast((event) => event.type === type));
  return [
    models.map((each, at) =>
      turn(each, models[at - 1], at + 1 < models.length || Boolean(error), models.length > 1 && at + 1),
    ),
    complaints.length > 0 &&
      h(
        "section.turn",
        h("h3", "Why it was asked again"),
        h(
          "ol",
          complaints.map((each) => h("li", each)),
        ),
      ),
    call && message(`Arguments of ${call.name}`, call.arguments),
    result && (result.error ? notice("bad", result.error) : message("Result", result.result, ".reply")),
    calls
      .filter(({ kind }) => kind === "ask")
      .map(({ request, answer }) => [
        message("Question", request.question),
        message(
          "Answer",
          "value" in answer ? answer.value : "None was given, so the script took its default.",
          ".reply",
        ),
      ]),
  ];
}

/** `setback` says that the step did not end with this reply, as when a class's own validator refused it. */
function turn({ request, answer, reused }, before, setback, place) {
  const same = before ? request.messages.findIndex((each, at) => text(each) !== text(before.request.messages[at])) : 0;
  const known = same < 0 ? request.messages.length : same;
  const seen = (each) => {
    const shown = message(capital(each.role), each.content || each.tool_calls);
    return each.role === "system" && each.content.length > 600
      ? h("details", h("summary", `System prompt, ${counted(each.content.length, "character")}`), shown)
      : shown;
  };
  return h(
    "section.turn",
    h("h3", place ? `Call ${place}` : "Model call", h("code.chip", request.model), reused && pill("reused")),
    known > 0 &&
      h(
        "details",
        h("summary", `${counted(known, "earlier message")}, as above`),
        request.messages.slice(0, known).map(seen),
      ),
    request.messages.slice(known).map(seen),
    message(answer.tool_calls ? "Calls tools" : "Reply", answer.tool_calls ?? answer.text, ".reply"),
    verdict(request, answer, setback),
    request.schema &&
      h(
        "details",
        h("summary", "Schema"),
        h("pre", text(typeof request.schema === "string" ? parse(request.schema) : request.schema)),
      ),
    request.tools &&
      h("details", h("summary", `${counted(request.tools.length, "tool")} on offer`), h("pre", text(request.tools))),
  );
}

function verdict(request, { problem, tool_calls }, setback) {
  if (problem)
    return h(
      "p.verdict",
      { "data-tone": "bad" },
      icon("close"),
      h("span", problem.kind === "schema" && "Failed the schema check: ", problem.message),
    );
  if (tool_calls || !request.schema) return null;
  if (setback)
    return h(
      "p.verdict",
      { "data-tone": "warn" },
      icon("alert"),
      h("span", "Fits the JSON Schema, but the step did not end with it"),
    );
  return h("p.verdict", { "data-tone": "good" }, icon("check"), h("span", "Passed the schema check"));
}
