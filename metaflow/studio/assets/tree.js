// A run's steps as a tree of the rehearsal's shape: repeats of one call are one node, and what is still to come is added.

import { isGroup, labelOf } from "./feed.js";

const MOST_NAMES = 8;

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) groups.get(key(item))?.push(item) ?? groups.set(key(item), [item]);
  return [...groups.values()];
}

const wrapped = (kind, children, label = kind) => ({ kind, label, line: null, steps: [], children });
const joined = (kind, nodes) => (nodes.length === 1 ? nodes[0] : wrapped(kind, nodes));

/** What "ticket 1", "ticket 2" and so on have in common. */
const stem = (step) => labelOf(step).replace(/[\s#_-]*\d.*$/s, "");

/** Steps from one line are one node, unless they are a few with names of their own. */
function sites(steps) {
  const split = (same, key, most) => {
    const groups = grouped(same, key);
    return groups.length > most ? [same] : groups;
  };
  return grouped(steps, (step) => `${step.kind}:${step.line}`)
    .flatMap((same) => split(same, stem, MOST_NAMES))
    .flatMap((same) => split(same, labelOf, 2))
    .sort((a, b) => a[0].started - b[0].started);
}

function node(steps) {
  const [first] = steps;
  const shared = (key) => steps.every((step) => key(step) === key(first)) && key(first);
  const label = shared(labelOf) || shared(stem) || `${labelOf(first)}, …`;
  const below = sites(steps.flatMap((step) => step.children)).map(node);
  const lanes = () =>
    grouped(below, (each) => `${each.steps[0].above.step} ${each.steps[0].item}`).map((lane) =>
      joined("sequence", lane),
    );
  const children = first.kind === "parallel" ? lanes() : isGroup(first) ? below : inTurn(below);
  // Where every item of a fan-out takes the same way, its steps say how many are coming: "item 3 of 24".
  if (first.kind === "pipeline" || (first.kind === "parallel" && children.length === 1)) {
    const items = steps.reduce((sum, step) => sum + Number(/ of (\d+)$/.exec(step.children[0]?.item)?.[1] ?? 0), 0);
    for (const each of below) each.count = each.steps.length > 1 ? items : 0;
  }
  return { kind: first.kind, label, line: first.line, nested: first.nested, steps, children, count: 0 };
}

/** Steps that overlapped without `parallel`, as under asyncio.gather, are grouped as if they had it. */
function inTurn(nodes) {
  const groups = [];
  for (const each of nodes) {
    const before = groups.at(-1)?.at(-1).steps[0];
    const beside =
      before && before.above === each.steps[0].above && (before.finished ?? Infinity) > each.steps[0].started;
    if (beside) groups.at(-1).push(each);
    else groups.push([each]);
  }
  return groups.map((group) => joined("parallel", group));
}

function phased(nodes) {
  const phases = [];
  for (const each of nodes) {
    const { phase } = each.steps[0];
    if (phases.at(-1)?.phase !== phase) phases.push({ phase, nodes: [] });
    phases.at(-1).nodes.push(each);
  }
  return phases.flatMap(({ phase, nodes }) => (phase ? wrapped("phase", inTurn(nodes), phase) : inTurn(nodes)));
}

const ghost = (plan) => ({ ...plan, steps: [], children: plan.children.map(ghost) });
const flat = (nodes) => nodes.flatMap((each) => [each, ...flat(each.children)]);
const place = (each) => `${each.kind === "supervisor" ? "agent" : each.kind}:${each.line}`;

/** Gives what has run the rehearsal's words and counts, and with `ahead`, adds what has not. */
function graft(nodes, plans, ahead) {
  const seen = flat(nodes);
  const twins = (plan) => (plan.line ? seen.filter((each) => each.steps.length && place(each) === place(plan)) : []);
  for (const plan of plans) {
    const found = twins(plan);
    if (found.length === 1) {
      const [twin] = found;
      Object.assign(twin, { model: plan.model, count: twin.count || plan.count });
      if (twin.steps.every((step) => !step.name)) twin.label = plan.label;
      graft(twin.children, plan.children, ahead);
    } else if (flat([plan]).some((each) => twins(each).length)) {
      const phase = plan.kind === "phase" && nodes.find((each) => each.kind === "phase" && each.label === plan.label);
      if (!found.length) graft(phase ? phase.children : nodes, plan.children, ahead);
    } else if (ahead) nodes.push(ghost(plan));
  }
  return nodes;
}

/** `plan` is the rehearsal's graph, if there was one. */
export function treeOf(steps, plan, ahead) {
  return graft(phased(sites(steps.filter((step) => !step.above)).map(node)), plan?.children ?? [], ahead);
}
