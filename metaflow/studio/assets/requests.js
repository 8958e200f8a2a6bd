// What only a person can decide: a script, a tool call, a question.

import { post } from "./api.js";
import { h, icon } from "./dom.js";
import { counted, dollars, text } from "./format.js";
import { control, schemaForm } from "./forms.js";
import { patch } from "./values.js";
import { attempt, button, dialog, field, notice, problems, submitKey } from "./widgets.js";

const MOST_SHOWN = 5;

export const decide = (run, request, action, value) =>
  post(`runs/${run}/decide`, { request: request.id, action, value });

/** `edit` opens the script's editor, where the view has one. */
export function requests(feed, edit) {
  const more = feed.requests.length - MOST_SHOWN;
  return [
    feed.requests.slice(0, MOST_SHOWN).map((each) => request(feed.run, each, edit)),
    more > 0 && h("p.muted", `${counted(more, "more request")} will follow.`),
  ];
}

function request(run, asked, edit) {
  const place = problems();
  const send = (action, value) => decide(run, asked, action, value);
  const choice = (spec, symbol, label, action, value) => button(spec, symbol, label, () => send(action, value), place);
  const withWords = (label, action, form) =>
    button("", null, label, () => dialog({ ...form, long: true }, (words) => send(action, words)));
  const { symbol, about, body, actions } = KINDS[asked.kind](asked, { run, send, choice, withWords, place, edit });
  const head = h(
    "div.lead",
    h("span.badge", icon(symbol)),
    h("div", h("h2", asked.question), about && h("p.muted", about)),
  );
  return h(
    "section.request",
    { "aria-label": "Request", "data-kind": asked.kind },
    head,
    body && h("div.detail", body),
    h("div.actions", actions),
    place,
  );
}

function call({ tool, arguments: values, preview }) {
  return [h("div.message", h("h3", `Arguments of ${tool}`), h("pre", text(values))), preview && patch(preview)];
}

function outlook({ report, actions, isolation }) {
  const { estimate, findings } = report;
  const size =
    estimate?.calls == null
      ? "Its cost is unknown."
      : `${estimate.exact ? "" : "About "}${counted(estimate.calls, "call")}, cost ${estimate.cost ? "about " : ""}${dollars(estimate.cost)}.`;
  const found = ["error", "warning"]
    .map((kind) => [findings.filter((each) => each.severity === kind).length, kind])
    .filter(([count]) => count);
  const risks = [
    actions.length > 0 && `${counted(actions.length, "action")} already ran.`,
    !isolation.strong && "There is no OS jail on this machine.",
  ];
  return [
    size,
    found.length
      ? `The checks found ${found.map((each) => counted(...each)).join(" and ")}.`
      : "The checks found nothing.",
    ...risks,
  ]
    .filter(Boolean)
    .join(" ");
}

const KINDS = {
  script: ({ details }, { run, choice, withWords, edit }) => ({
    symbol: "play",
    about: outlook(details),
    body:
      details.reason &&
      notice(
        "warn",
        h("strong", details.origin === "revision" ? "Why it was rewritten: " : "The last script failed: "),
        details.reason,
      ),
    actions: edit
      ? [
          choice(".ghost", null, "Reject", "reject"),
          withWords("Revise", "revise", {
            title: "Have the script rewritten",
            label: "What should change?",
            confirm: "Rewrite",
          }),
          button("", "edit", "Edit", edit),
          choice(".primary", "check", "Approve and run", "approve"),
        ]
      : h("a.button.primary", { href: `#/runs/${run}` }, "Read the script"),
  }),

  tool: ({ details }, { choice, withWords }) => ({
    symbol: "tool",
    about: "This tool acts on the world, so it waits for you.",
    body: call(details),
    actions: [
      choice(".ghost", null, "Refuse", "reject"),
      withWords("Refuse with a reason", "reject", {
        title: "Refuse this call",
        label: "What the model is told",
        confirm: "Refuse",
      }),
      choice("", null, "Allow for this run", "always"),
      choice(".primary", "check", "Allow once", "approve"),
    ],
  }),

  "unknown-outcome": ({ details }, { choice, withWords }) => ({
    symbol: "alert",
    body: call(details),
    actions: [
      choice(".ghost", null, "Count it as failed", "reject"),
      withWords("It worked", "answer", { title: "The call took effect", label: "Its result", confirm: "Go on" }),
      choice(".primary", null, "Run it again", "approve"),
    ],
  }),

  limit: (_, { run, choice }) => ({
    symbol: "alert",
    about: ["A page cannot raise a limit. In a terminal, ", h("code", `metaflow approve ${run}`), " does."],
    actions: choice("", null, "Keep the limit", "reject"),
  }),

  question({ schema, details, id }, { send, choice, place }) {
    if (schema?.type === "boolean") {
      return {
        symbol: "ask",
        actions: [choice("", null, "No", "answer", false), choice(".primary", null, "Yes", "answer", true)],
      };
    }
    const many = schemaForm(schema ?? {});
    const one = control(schema ?? {}, schema ?? {}, "The answer");
    const onsubmit = attempt(
      async () => send("answer", many.size ? (await many.read()).inputs : (one.read() ?? "")),
      place,
    );
    const submit = h("button.primary", { type: "submit" }, "Answer");
    submit.setAttribute("form", `answer-${id}`);
    return {
      symbol: "ask",
      body: h(
        "form",
        { id: `answer-${id}`, onsubmit, onkeydown: submitKey },
        many.size ? many.element : field("Your answer", one.element),
      ),
      actions: [
        choice(".ghost", null, details.optional ? "Take the default" : "Decline and end the run", "reject"),
        submit,
      ],
    };
  },
};
