// Two runs, or two evals, side by side.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { compareEvals, variants } from "./evals.js";
import { Feed, isGroup, labelOf } from "./feed.js";
import { counted, dollars, duration, moment, number, text, tokens } from "./format.js";
import { measures } from "./measures.js";
import { listing, table, value } from "./values.js";
import { card, empty, field, notice, pill, tabs } from "./widgets.js";

const KINDS = {
  runs: {
    list: async (signal) =>
      (await get("runs?limit=500", signal)).map((each) => ({ id: each.run, title: each.title, created: each.created })),
    draw: compareRuns,
    none: ["No runs to compare", "Run something twice, perhaps with another model or script."],
  },
  evals: {
    list: variants,
    draw: compareEvals,
    none: ["No evals to compare", ["Score a script with ", h("code", "metaflow eval SCRIPT CASES"), "."]],
  },
};

export async function comparePage(main, signal, kind = "runs", ...ids) {
  if (!Object.hasOwn(KINDS, kind)) throw new Error("Runs and evals can be compared, and nothing else.");
  const { list, draw, none } = KINDS[kind];
  const all = await list(signal);
  const a = ids[0] ?? (all[1] ?? all[0])?.id;
  const others = all.filter((each) => each.id !== a);
  const b =
    ids[1] ?? (others.find((each) => each.title === all.find((one) => one.id === a)?.title) ?? others[0] ?? all[0])?.id;
  const onchange = () => (location.hash = `#/compare/${kind}/${selects.map((each) => each.value).join("/")}`);
  const option = ({ id, title, created }) =>
    h("option", { value: id }, `${title.slice(0, 70)} · ${moment(created)} · ${id}`);
  const select = (id, at) =>
    h(
      "select",
      { value: id, onchange, "data-key": `side-${at}` },
      !all.some((each) => each.id === id) && h("option", { value: id }, id),
      all.map(option),
    );
  const selects = [a, b].map(select);
  const content = all.length
    ? await draw(a, b, signal).catch((error) => notice("bad", error.message))
    : h("div.card", empty("compare", ...none));
  const kinds = tabs(
    ".segments",
    "Compare",
    [
      ["runs", "Runs"],
      ["evals", "Evals"],
    ],
    kind,
    (chosen) => (location.hash = `#/compare/${chosen}`),
  );
  fill(
    main,
    h(
      "div.page",
      h("div.headline", h("h1", "Compare"), kinds),
      all.length > 0 && h("div.pair", field("A", selects[0]), field("B", selects[1])),
      content,
    ),
  );
}

async function compareRuns(a, b, signal) {
  const feeds = await Promise.all([a, b].map((id) => new Feed(id).update(signal)));
  const { rows } = await get(`diff?${new URLSearchParams({ a, b })}`, signal);
  const same = text(feeds[0].facts.result) === text(feeds[1].facts.result);
  const result = ({ facts }, at) =>
    card(
      `Result ${"AB"[at]}`,
      at > 0 && h("small", same ? "the same as A" : "differs from A"),
      facts.result === null
        ? empty("alert", "No result", facts.error)
        : h("div.result", { tabIndex: 0 }, value(facts.result)),
    );
  const changed = rows.some(([sign]) => sign !== " ");
  return [
    measures(feeds, [
      ["Run", (feed) => [pill(feed.status), " ", h("a", { href: `#/runs/${feed.run}` }, feed.run)]],
      [
        "Models",
        ({ facts }) => (facts.mock ? "invented answers" : [...new Set(Object.values(facts.models))].join(", ")),
      ],
      ["Calls", (feed) => feed.usage.calls, number],
      ["Tokens", (feed) => tokens(feed.usage), number],
      ["Cost", (feed) => feed.usage.cost, dollars],
      ["Time", (feed) => feed.seconds, duration],
      ["Re-asks", (feed) => feed.steps.reduce((sum, step) => sum + step.retries, 0), number],
      ["Failed steps", (feed) => feed.facts.failures.length, number],
      ["Repairs", (feed) => feed.facts.repairs, number],
    ]),
    h("div.pair", feeds.map(result)),
    byStep(feeds),
    feeds.some((feed) => feed.facts.script) &&
      h(
        "details.card",
        { open: changed },
        h("summary", changed ? "Script, from A to B" : "Both ran the same script"),
        listing(rows, { diff: true }),
      ),
  ];
}

function byStep(feeds) {
  const sums = new Map();
  feeds.forEach((feed, side) => {
    for (const step of feed.steps.filter((each) => !isGroup(each))) {
      const name = labelOf(step).replace(/\d+/g, "N");
      if (!sums.has(name))
        sums.set(
          name,
          [0, 1].map(() => ({ count: 0, tokens: 0, seconds: 0, failed: 0 })),
        );
      const sum = sums.get(name)[side];
      sum.count++;
      sum.tokens += step.usage ? tokens(step.usage) : 0;
      sum.seconds += feed.endOf(step) - step.started;
      sum.failed += step.status === "failed";
    }
  });
  const words = (sum) =>
    sum.count
      ? [
          `${counted(sum.count, "time")} · ${counted(sum.tokens, "token")} · ${duration(sum.seconds / sum.count)} each`,
          sum.failed > 0 && h("span.bad", ` · ${number(sum.failed)} failed`),
        ]
      : h("span.muted", "did not run");
  return (
    sums.size > 0 &&
    card(
      "Steps",
      null,
      table(["Step", "A", "B"], [...sums], ([name, sides]) => [name, ...sides.map(words)]),
    )
  );
}
