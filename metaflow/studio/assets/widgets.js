// Small parts that several views share.

import { fill, h, icon } from "./dom.js";
import { capital } from "./format.js";

export const pill = (status, label = capital(status)) => h("span.pill", { "data-status": status }, label);
export const dot = (status) =>
  h("span.dot", { "data-status": status, role: "img", "aria-label": status, title: status });
export const notice = (tone, ...content) => h("div.notice", { "data-tone": tone }, content);
export const chips = (words) =>
  h(
    "span.chips",
    words.map((each) => h("code.chip", each)),
  );
export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export function card(title, tools, ...content) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), tools), content);
}

export function empty(symbol, title, ...advice) {
  return h(
    "div.empty",
    h("span.badge", icon(symbol)),
    h("h3", title),
    advice.map((each) => each && h("p", each)),
  );
}

const pairs = (rows) =>
  rows.filter((row) => row?.[1] || row?.[1] === 0).map(([name, value]) => h("div", h("dt", name), h("dd", value)));
export const figures = (rows) => h("dl.figures", pairs(rows));
export const facts = (rows) => h("dl.facts", pairs(rows));

export function toast(message, tone = "bad") {
  const shown = h("div.toast", { "data-tone": tone, role: tone === "bad" ? "alert" : "status" }, message);
  fill(document.querySelector(".toasts"), shown);
  setTimeout(() => shown.remove(), tone === "bad" ? 12_000 : 5000);
}

/** A handler that runs once at a time, and shows its failure in `place`, or else as a toast. */
export function attempt(work, place) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    const source = event?.currentTarget;
    busy = true;
    source?.setAttribute("aria-busy", "true");
    if (place) fill(place);
    try {
      await work();
    } catch (error) {
      if (place) fill(place, notice("bad", error.message));
      else if (error.name !== "AbortError") toast(error.message);
    } finally {
      busy = false;
      source?.removeAttribute("aria-busy");
    }
  };
}

export const problems = () => h("div.problems", { role: "alert" });

export function button(spec, symbol, label, work, place) {
  return h(`button${spec}`, { onclick: attempt(work, place), "data-key": label }, symbol && icon(symbol), label);
}

/** One of several, with the arrow keys between them. `options` are [value, label] pairs. */
export function tabs(spec, label, options, current, pick) {
  const buttons = options.map(([value, ...content]) =>
    h("button", { role: "tab", "data-key": `${label}-${value}`, onclick: () => (mark(value), pick(value)) }, content),
  );
  function mark(chosen) {
    options.forEach(([value], at) => {
      buttons[at].setAttribute("aria-selected", value === chosen);
      buttons[at].tabIndex = value === chosen ? 0 : -1;
    });
  }
  function onkeydown(event) {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    const next = buttons.at((buttons.indexOf(event.target) + step) % buttons.length);
    next.focus();
    next.click();
  }
  mark(current);
  return Object.assign(h(`div${spec}`, { role: "tablist", "aria-label": label, onkeydown }, buttons), { mark });
}

/** Asks for one piece of text, and stays open until `work` has taken it. */
export function dialog({ title, label, hint, confirm, long = false }, work) {
  const [input, place] = [h(long ? "textarea" : "input", { required: true, rows: 4 }), problems()];
  const onsubmit = attempt(async () => (await work(input.value), box.close()), place);
  const actions = [button("", null, "Cancel", () => box.close()), h("button.primary", { type: "submit" }, confirm)];
  const form = h(
    "form",
    { onsubmit, onkeydown: submitKey },
    h("h2", title),
    field(label, input, hint),
    place,
    h("div.actions", actions),
  );
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
}

export function submitKey(event) {
  if (event.key === "Enter" && (event.metaKey || event.ctrlKey)) event.currentTarget.requestSubmit();
}
