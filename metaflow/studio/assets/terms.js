// What a script is expected to take, and the terms under which it would run.

import { h } from "./dom.js";
import { counted, dollars, flags, number } from "./format.js";
import { card, chips, facts, figures, notice } from "./widgets.js";

const lines = (items) => items.length > 0 && items.map((each) => h("div", each));
const source = (title, code) => h("details", h("summary", title), h("pre", code));

export function models(byName) {
  const names = [...new Set(Object.values(byName))];
  return lines(
    names.map((model) => [
      model,
      " ",
      h(
        "small",
        Object.keys(byName)
          .filter((name) => byName[name] === model)
          .join(", "),
      ),
    ]),
  );
}

export function estimate({ estimate: guess, findings }, lineLink) {
  if (!guess && !findings.length) return null;
  const shares = Object.entries(guess?.by_model ?? {});
  const about = (value) => `≈ ${number(value)}`;
  const known = guess?.calls != null;
  return card(
    guess ? "Rehearsal" : "Findings",
    guess && h("small", "against invented answers"),
    h(
      "div.pad",
      known &&
        figures([
          ["Calls", guess.exact ? number(guess.calls) : about(guess.calls)],
          ["Tokens in", about(guess.input_tokens)],
          ["Tokens out", about(guess.output_tokens)],
          ["Cost", `${guess.cost ? "≈ " : ""}${dollars(guess.cost)}`],
        ]),
      shares.length > 1 &&
        chips(
          shares.map(
            ([name, share]) => `${name} ×${number(share.calls)}${share.cost ? ` ${dollars(share.cost)}` : ""}`,
          ),
        ),
      guess &&
        !guess.exact &&
        h(
          "p.muted",
          known ? "The number of calls depends on replies." : "Calls, tokens and cost are unknown.",
          ` At least ${counted(guess.least_calls, "call")}.`,
        ),
      findings.map(({ severity, line, message }) =>
        notice(severity === "error" ? "bad" : "warn", line && [lineLink(line), " "], message),
      ),
    ),
  );
}

/** `details` are those of a script's request. */
export function terms(details) {
  const { isolation, fallback, report } = details;
  const repairs =
    details.repairs_left > 0 && details.origin !== "fallback"
      ? `Up to ${counted(details.repairs_left, "repair")}, then the`
      : "The";
  const grants = flags(details.grants);
  return card(
    "What you approve",
    null,
    facts([
      [
        "Inputs",
        lines([
          ...details.inputs,
          ...(details.first ? [`Only the first ${number(details.first)} items are used.`] : []),
        ]),
      ],
      ["Output", details.output],
      ["Models", models(details.models)],
      ["Tools", details.tools.map(({ name, acts }) => `${name} (${acts ? "acts" : "reads"})`).join(", ") || "None"],
      ["Grants", grants.length > 0 && chips(grants)],
      [
        "Already done",
        lines(details.actions.map((each) => h("code", `${each.name} ${JSON.stringify(each.arguments)}`))),
      ],
      ["Workflows", lines(Object.entries(report.workflows).map((each) => source(...each)))],
      ["Limits", chips(flags(details.limits))],
      [
        "Isolation",
        isolation.strong
          ? `${isolation.name}: ${isolation.detail}`
          : notice("bad", `Weak, with no OS jail: ${isolation.detail}`),
      ],
      [
        "On failure",
        fallback
          ? source(`${repairs} fallback: ${fallback.name ?? "built in"}`, fallback.source)
          : `${repairs} run fails`,
      ],
    ]),
  );
}
