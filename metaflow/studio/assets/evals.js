// Evals: the scores of one, and two side by side.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { counted, dollars, duration, number, percent, tokens } from "./format.js";
import { measures } from "./measures.js";
import { cell, table } from "./values.js";
import { card, empty, notice, pill, tabs } from "./widgets.js";

const nameOf = ({ name, split }) => (split === "all" ? name : `${name} (${split})`);
const range = (interval) => (interval ? interval.map(percent).join(" to ") : "unknown");
const points = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;

/** Each variant of each eval, such as one model of several, is something to compare. */
export async function variants(signal) {
  const each = ({ run, title, created, variants: all }) =>
    all.map((one, at) => ({ id: `${run}.${at}`, title: `${title.slice(0, 30)} · ${nameOf(one)}`, created }));
  return (await get("evals", signal)).flatMap(each);
}

function score({ score: mean, interval, done, total }) {
  if (mean === null) return h("span.muted", `${number(done)} of ${number(total)} done`);
  const [low, high] = interval ?? [mean, mean];
  const band = h("i.band", { style: { left: `${100 * low}%`, width: `${100 * (high - low)}%` } });
  return h(
    "span.measure",
    h("strong", percent(mean)),
    h("span.gauge", { title: range(interval) }, band, h("b", { style: { left: `${100 * mean}%` } })),
  );
}

/** A case's samples in one variant: their mean, with the worst one's words. A sample with no score counts as 0. */
function byCase(variant) {
  const cases = new Map();
  for (const sample of variant.samples) cases.set(sample.case, [...(cases.get(sample.case) ?? []), sample]);
  return new Map(
    [...cases].map(([id, samples]) => {
      const worst = samples.reduce((a, b) => ((b.score ?? 0) < (a.score ?? 0) ? b : a));
      return [id, { worst, mean: samples.reduce((sum, each) => sum + (each.score ?? 0), 0) / samples.length }];
    }),
  );
}

function outcome(found, open) {
  if (!found) return h("span.muted", "not run");
  const { mean, worst } = found;
  const mark = pill(mean === 1 ? "succeeded" : mean ? "partial" : "failed", `${Math.round(100 * mean)}%`);
  const link = open && worst.step && h("button.link", { onclick: () => open(worst.step) }, "Open");
  return h(
    "div.outcome",
    mark,
    h("div", worst.error ? h("span.bad", worst.error) : cell(worst.output), worst.reason && h("small", worst.reason)),
    link,
  );
}

export function scores(found, open) {
  const against = ({ difference }) =>
    difference && [
      `${points(difference.mean)} points`,
      difference.interval && h("small", ` ${difference.interval.map(points).join(" to ")}`),
    ];
  const row = (each) => [
    nameOf(each),
    score(each),
    range(each.interval),
    against(each),
    number(each.failed),
    number(tokens(each.usage)),
    dollars(each.usage.cost),
    duration(each.seconds),
  ];
  const results = found.variants.map(byCase);
  return [
    card(
      "Scores",
      h("small", `${counted(found.cases.length, "case")} · scorer: ${found.scorer}`),
      h(
        "div.scores",
        table(
          ["Variant", "Score", "Interval", "Against the first", "No result", "Tokens", "Cost", "Time"],
          found.variants,
          row,
        ),
      ),
    ),
    card(
      "Cases",
      null,
      table(["Case", "Inputs", "Expected", ...found.variants.map(nameOf)], found.cases, (each) => [
        each.id,
        cell(each.inputs),
        cell(each.expected),
        ...results.map((all) => outcome(all.get(each.id), open)),
      ]),
    ),
  ];
}

export async function compareEvals(a, b, signal) {
  const sides = await Promise.all(
    [a, b].map(async (id) => {
      const [run, at = 0] = id.split(".");
      const found = await get(`evals/${encodeURIComponent(run)}`, signal);
      if (!found.variants[at]) throw new Error(`Eval ${run} has no variant ${at}.`);
      return { ...found.variants[at], of: found };
    }),
  );
  // Cases are paired by what they ask, since two files may number them differently.
  const key = ({ inputs, expected, goal }) => JSON.stringify([inputs, expected, goal]);
  const pairs = new Map();
  sides.forEach((side, at) => {
    const [results, seen] = [byCase(side), new Map()];
    for (const each of side.of.cases.filter(({ id }) => results.has(id))) {
      seen.set(key(each), (seen.get(key(each)) ?? 0) + 1);
      const name = `${seen.get(key(each))} ${key(each)}`;
      if (!pairs.has(name)) pairs.set(name, { ...each, found: [null, null] });
      pairs.get(name).found[at] = results.get(each.id);
    }
  });
  const all = [...pairs.values()];
  const gain = ({ found: [before, after] }) => (before && after ? after.mean - before.mean : 0);
  const subsets = {
    All: all,
    "Better in B": all.filter((each) => gain(each) > 0),
    "Worse in B": all.filter((each) => gain(each) < 0),
  };
  const list = h("div");
  const show = (name) =>
    fill(
      list,
      subsets[name].length
        ? table(["Case", "Inputs", "Expected", "A", "B"], subsets[name], (each) => [
            each.id,
            cell(each.inputs),
            cell(each.expected),
            ...each.found.map((one) => outcome(one)),
          ])
        : empty("check", "No such case"),
    );
  show("All");
  const [before, after] = sides.map((side) => side.score);
  const change =
    before !== null &&
    after !== null &&
    h(after > before ? "span.good" : after < before ? "span.bad" : "span.muted", `${points(after - before)} points`);
  return [
    all.some(({ found }) => found.includes(null)) &&
      notice("warn", "These two did not run the same cases, so their scores do not measure the same thing."),
    sides[0].of.scorer !== sides[1].of.scorer && notice("warn", "These two were scored in different ways."),
    measures(sides, [
      ["Eval", ({ of }) => [pill(of.status), " ", h("a", { href: `#/runs/${of.run}` }, of.run)]],
      ["Variant", nameOf],
      ["Score", score, null, change],
      ["Interval", (side) => range(side.interval)],
      ["No result", (side) => side.failed, number],
      ["Tokens", (side) => tokens(side.usage), number],
      ["Cost", (side) => side.usage.cost, dollars],
      ["Time", (side) => side.seconds, duration],
    ]),
    card(
      "Cases",
      tabs(
        ".segments",
        "Cases",
        Object.entries(subsets).map(([name, cases]) => [name, `${name} (${number(cases.length)})`]),
        "All",
        show,
      ),
      list,
    ),
  ];
}
