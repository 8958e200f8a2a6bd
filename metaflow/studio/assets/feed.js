// One run as the page knows it: its stored events folded into steps, kept up to date.

import { get, poll } from "./api.js";

export class Feed {
  steps = [];
  byId = new Map();
  log = [];
  /** Goes up with every event, and `edition` whenever `facts` are read again. */
  version = 0;
  edition = 0;
  /** The stretches of time in which some process worked on the run, as [from, to]. */
  spans = [];
  #mark = 0;
  #phase = null;

  constructor(run) {
    this.run = run;
  }

  get active() {
    return this.status === "running";
  }

  /** What the page can decide now. */
  get requests() {
    return this.status === "waiting" ? this.facts.waiting : this.held;
  }

  get seconds() {
    return this.spans.reduce((sum, [from, to]) => sum + to - from, 0);
  }

  statusOf(step) {
    if (step.status !== "running") return step.status;
    if (this.requests.some((each) => each.details.step === step.step)) return "waiting";
    return this.active ? "running" : this.status === "waiting" ? "waiting" : "stopped";
  }

  /** A step that never ended lasts until the run's last sign of life. */
  endOf(step) {
    return step.finished ?? Math.max(step.started, this.spans.at(-1)?.[1] ?? 0);
  }

  async update(signal) {
    const path = `runs/${encodeURIComponent(this.run)}`;
    const [{ events, mark, ...state }, early] = await Promise.all([
      get(`${path}/events?after=${this.#mark}`, signal),
      !this.facts && get(path, signal),
    ]);
    const moved = state.status !== this.status || events.some(({ type }) => type === "script" || type === "finish");
    if (moved) {
      const current = early?.updated === state.updated && early.status === state.status;
      this.facts = current ? early : await get(`runs/${state.run}`, signal);
      this.edition++;
    }
    if (["eval", "improve"].includes(this.facts.mode) && (moved || events.length))
      this.scores = await get(`evals/${state.run}`, signal);
    Object.assign(this, state);
    this.#mark = mark;
    this.version += events.length;
    for (const event of events) this.#take(event);
    // The store is a moment behind the stream, so a step keeps its last words until it is known to have ended.
    for (const [id, said] of Object.entries(state.said)) if (this.byId.has(id)) this.byId.get(id).said = said;
    if (this.active && this.spans.length && !this.finished) this.spans.at(-1)[1] = Date.now() / 1000;
    return this;
  }

  /** Calls `draw` after each update, until it gives false. */
  follow(signal, draw) {
    return poll(signal, async () => {
      const began = performance.now();
      await this.update(signal);
      if (draw() === false) return null;
      return this.active ? Math.max(this.here ? 120 : 300, 2 * (performance.now() - began)) : 1000;
    });
  }

  #take(event) {
    const step = this.byId.get(event.step);
    if (event.type === "run-start") this.spans.push([event.time, event.time]);
    else if (event.time && this.spans.length) this.spans.at(-1)[1] = event.time;
    this.finished = event.type === "finish";
    if (event.type === "asking") this.asked = event.request;
    else if (
      event.type === "script" ||
      event.type === "run-start" ||
      (event.step && event.step === this.asked?.details.step)
    )
      this.asked = null;

    if (event.type === "step-start" && !step) this.#start(event);
    else if (event.type === "step-finish" && step) {
      Object.assign(step, {
        status: event.status,
        finished: event.time,
        usage: event.usage,
        error: event.error,
        said: null,
      });
    } else if (event.type === "step-retry" && step)
      Object.assign(step, { retries: step.retries + 1, complaints: [...step.complaints, event.reason], said: null });
    else if (event.type === "phase" || event.type === "script") this.#phase = event.title ?? null;
    if (!step && !event.step) this.log.push(event);
  }

  #start({ step: id, kind, name, line, item, parent, time }) {
    const above = this.byId.get(parent);
    // An id starts with its attempt: a2 is the architect writing script 2, and s2 is that script running. Others are an eval's.
    const [, letter, script] = /^([a-z])(\d+)/.exec(id) ?? [];
    const step = {
      step: id,
      kind,
      name,
      line,
      item,
      above,
      started: time,
      finished: null,
      status: "running",
      retries: 0,
      complaints: [],
      usage: null,
      error: null,
      said: null,
      phase: this.#phase,
      children: [],
      depth: above ? above.depth + 1 : 0,
      script: ["a", "s"].includes(letter) ? Number(script) : null,
      architect: letter === "a",
      // Its line is one of a workflow that was called, or of a scorer or candidate, and not of this run's script.
      nested: Boolean(above && (above.nested || ["workflow", "case"].includes(above.kind))),
    };
    above?.children.push(step);
    this.steps.push(step);
    this.byId.set(id, step);
  }
}

export const labelOf = (step) =>
  step.name ?? (step.architect ? "architect" : step.kind === "ask" ? "question" : step.kind);
export const isGroup = (step) => ["parallel", "pipeline", "sequence"].includes(step.kind);
export const wasReused = (step) => Boolean(step.usage?.reused && !step.usage.calls);

/** The nearest line of the run's own script. */
export function lineOf(step) {
  while (step && (step.nested || !step.line)) step = step.above;
  return step?.line ?? null;
}
