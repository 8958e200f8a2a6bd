// A conversation with an agent or a workflow. Each message is a run of its own.

import { get, post } from "./api.js";
import { fill, h, icon, slot } from "./dom.js";
import { Feed, isGroup, labelOf } from "./feed.js";
import { counted, dollars, duration, text, tokens } from "./format.js";
import { schemaForm, takesText } from "./forms.js";
import { requests } from "./requests.js";
import { gist } from "./start.js";
import { value } from "./values.js";
import { attempt, button, dot, empty, field, notice, problems } from "./widgets.js";

const MOST_STEPS = 8;
/** Kept while the tab is open, so that a look at a run does not lose the conversation. */
const kept = { partner: null, thread: null, resource: "", context: "", turns: new Map() };
const newThread = () => `chat-${crypto.randomUUID().slice(0, 6)}`;

function contextOf(lines) {
  return Object.fromEntries(
    lines
      .split("\n")
      .filter((each) => each.trim())
      .map((line) => {
        const at = line.indexOf("=");
        if (at < 1) throw new Error(`Write the request context as KEY=VALUE, one to a line, not "${line}".`);
        return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
      }),
  );
}

export async function chatPage(main, signal) {
  const [{ agents, memory }, workflows] = await Promise.all([get("studio", signal), get("workflows", signal)]);
  const options = (label, kind, all) =>
    all.length > 0 &&
    h(
      "optgroup",
      { label },
      all.map(({ name }) => h("option", { value: `${kind}:${name}` }, name)),
    );
  const own = workflows.filter((each) => each.origin !== "built-in");
  const partner = h(
    "select",
    { onchange: attempt(meet) },
    options("Agents", "agent", agents),
    options("Saved workflows", "workflow", own),
    options(
      "Built-in workflows",
      "workflow",
      workflows.filter((each) => !own.includes(each)),
    ),
  );
  const thread = h("input", {
    value: memory.thread ?? kept.thread ?? newThread(),
    disabled: memory.thread !== null,
    onchange: attempt(recall),
  });
  const resource = h("input", {
    value: memory.resource ?? kept.resource,
    disabled: memory.resource !== null,
    placeholder: "default",
    onchange: attempt(recall),
  });
  const context = h("textarea", {
    value: kept.context,
    rows: 2,
    placeholder: "language=French",
    oninput: () => (kept.context = context.value),
  });
  const [blurb, extras, earlier, place] = [h("small"), h("div"), h("div.threads"), problems()];
  const transcript = h("div.transcript", { role: "log", "aria-label": "Conversation" });
  const scroller = h("div.scroller", transcript);
  const message = h("textarea", { rows: 1, required: true, placeholder: "Write a message", "aria-label": "Message" });
  let [target, turns, watching] = [];
  signal.addEventListener("abort", () => watching?.abort());
  partner.value = kept.partner ?? partner.value;

  async function meet() {
    const [, kind, name] = /^(\w+):(.*)$/s.exec((kept.partner = partner.value));
    const known = (kind === "agent" ? agents : workflows).find((each) => each.name === name);
    fill(blurb, gist(known.description), known.team?.length > 0 && ` Delegates to ${known.team.join(", ")}.`);
    fill(extras);
    const chosen = (target =
      kind === "agent" ? Promise.resolve({ job: { agent: name } }) : workflowTarget(name, signal));
    const { form } = await chosen;
    if (chosen === target)
      fill(extras, form?.size > 0 && h("details", { open: form.needed }, h("summary", "Other inputs"), form.element));
  }

  async function recall() {
    Object.assign(kept, { thread: (thread.value ||= newThread()), resource: resource.value });
    watching?.abort();
    const mine = (watching = new AbortController());
    const query = new URLSearchParams({ thread: thread.value, resource: resource.value }).toString();
    if (!kept.turns.has(query)) kept.turns.set(query, await get(`messages?${query}`, mine.signal));
    turns = kept.turns.get(query);
    fill(
      transcript,
      turns.length
        ? turns.map(bubble)
        : empty(
            "chat",
            "Start a conversation",
            "Each message is a run, which you can open step by step.",
            !agents.length && ["To talk to your own agents, start the studio with ", h("code", "--agents FILE"), "."],
          ),
    );
    scroller.scrollTop = scroller.scrollHeight;
    await listThreads();
  }

  async function listThreads() {
    const all = new Map((await get("threads", signal)).map((each) => [`${each.resource}\n${each.thread}`, each]));
    const pick = (each) =>
      attempt(
        () => (
          (thread.value = each.thread),
          (resource.value = each.resource === "default" ? "" : each.resource),
          recall()
        ),
      );
    const row = (each) =>
      h(
        "button.ghost",
        { onclick: pick(each), "aria-current": each.thread === thread.value },
        h("span", each.thread),
        h("small", each.resource !== "default" && `${each.resource} · `, counted(each.messages, "message")),
      );
    fill(earlier, all.size > 0 && h("h2", "Remembered threads"), [...all.values()].slice(0, 20).map(row));
  }

  function bubble(turn) {
    if (!turn.run) return h("div.turn", { "data-role": turn.role }, value(turn.content));
    const [feed, element] = [new Feed(turn.run), h("div.turn", { "data-role": "assistant" })];
    const parts = [slot("div.trail"), slot("div"), slot("div.stack"), slot("div.meta")];
    const draw = () => {
      const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
      answer(feed, parts);
      if (following) scroller.scrollTop = scroller.scrollHeight;
      return (turn.open = ["running", "waiting", "queued"].includes(feed.status));
    };
    feed
      .follow(watching.signal, draw)
      .then(attempt(listThreads), (error) => ((turn.open = false), fill(element, notice("bad", error.message))));
    return fill(element, parts);
  }

  const onsubmit = attempt(async () => {
    // A reply is remembered only when its run ends, so the next message would not see it.
    if (turns.at(-1)?.open) throw new Error("The last message is not answered yet. Wait for it, or stop it.");
    const [goal, { job, form, input }] = [message.value, await target];
    const given = form ? await form.read() : {};
    if (input) given.inputs[input] = goal;
    const { run } = await post("runs", {
      ...job,
      ...given,
      goal,
      thread: thread.value,
      resource: resource.value,
      request_context: contextOf(context.value),
    });
    if (!turns.length) fill(transcript);
    turns.push({ role: "user", content: goal }, { run, open: true });
    transcript.append(...turns.slice(-2).map(bubble));
    [message.value, scroller.scrollTop] = ["", scroller.scrollHeight];
  }, place);
  const onkeydown = (event) =>
    event.key === "Enter" &&
    !event.shiftKey &&
    !event.isComposing &&
    (event.preventDefault(), event.currentTarget.requestSubmit());
  const fixed = Object.entries(memory.request_context)
    .map(([key, each]) => `${key}=${text(each)}`)
    .join(", ");

  fill(
    main,
    h(
      "div.chat",
      h(
        "div.talk",
        scroller,
        h(
          "div.foot",
          place,
          h(
            "form.composer",
            { onsubmit, onkeydown },
            message,
            h("button.primary.square", { type: "submit", "aria-label": "Send" }, icon("send")),
          ),
        ),
      ),
      h(
        "aside.setup",
        { "aria-label": "Chat settings" },
        h(
          "div.title",
          h("h1", "Chat"),
          memory.thread === null &&
            button(".small", "plus", "New thread", () => ((thread.value = newThread()), message.focus(), recall())),
        ),
        h("div", field("Talk to", partner), blurb),
        extras,
        field("Thread", thread),
        field("Resource", resource, "Whose memory it is, such as a user's id"),
        field("Request context", context, fixed ? `Fixed by the studio: ${fixed}` : "KEY=VALUE, one to a line"),
        earlier,
      ),
    ),
  );
  message.focus();
  await Promise.all([attempt(meet, place)(), recall()]);
}

/** A message is the workflow's `goal`, and also its input `message`, or else its first needed text. */
async function workflowTarget(name, signal) {
  const { schema } = await get(`workflows/${encodeURIComponent(name)}`, signal);
  const [properties, required] = [schema.properties ?? {}, schema.required ?? []];
  const input = "message" in properties ? "message" : required.find((each) => takesText(properties[each], schema));
  const form = schemaForm(schema, { attach: true, without: input });
  return {
    job: { workflow: name },
    input,
    form: Object.assign(form, { needed: required.some((each) => each !== input) }),
  };
}

function answer(feed, [trail, body, asks, meta]) {
  const { facts, usage, run } = feed;
  const steps = feed.steps.filter((step) => !isGroup(step));
  const shown = steps.length > 1 ? steps.slice(-MOST_STEPS) : [];
  const said = feed.steps.findLast((step) => step.said)?.said;
  trail.show(
    shown.map((step) => [step.step, feed.statusOf(step)]),
    () => shown.map((step) => h("span", dot(feed.statusOf(step)), labelOf(step))),
  );
  body.show([feed.edition, said], () => {
    if (feed.active) return h("div.streaming", h("div.prose", said && (said.text ?? text(said.object))));
    return [
      facts.result !== null && value(facts.result),
      facts.error && notice(feed.status === "failed" ? "bad" : "warn", facts.error),
      feed.status === "partial" && notice("warn", "Some steps failed."),
    ];
  });
  asks.show(
    feed.requests.map((each) => each.id),
    () => requests(feed),
  );
  meta.show([feed.status], () => [
    !feed.active &&
      h("span", `${duration(feed.seconds)} · ${counted(tokens(usage), "token")} · cost ${dollars(usage.cost)}`),
    h("a", { href: `#/runs/${run}` }, "Open the run"),
    feed.active && button(".link", null, "Stop", () => post(`runs/${run}/stop`)),
  ]);
}
