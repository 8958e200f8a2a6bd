// The figures of two things, with how the second differs from the first.

import { h } from "./dom.js";

/** Each row is [name, read, format, change]. With `format` it is a number, of which less is better. */
export function measures(sides, rows) {
  const row = ([name, read, format, given]) => {
    const values = sides.map(read);
    const most = Math.max(...values) || 1;
    const bar = (each, at) =>
      h("span.gauge", h("i", { "data-side": "ab"[at], style: { width: `${(100 * each) / most}%` } }));
    const cell = (each, at) => h("td", format ? h("span.measure", h("span", format(each)), bar(each, at)) : each);
    return h(
      "tr",
      h("th", { scope: "row" }, name),
      values.map(cell),
      h("td", format ? change(...values, format) : given),
    );
  };
  const head = h(
    "tr",
    ["Measure", "A", "B", "Change"].map((each) => h("th", each)),
  );
  return h("div.card.scroll", h("table.measures", h("thead", head), h("tbody", rows.map(row))));
}

function change(a, b, format) {
  if (a == null || b == null) return null;
  if (format(a) === format(b)) return h("span.muted", "same");
  const size = a ? `${Math.round((100 * Math.abs(b - a)) / a) || "< 1"}%` : format(b);
  return h(b < a ? "span.good" : "span.bad", `${b < a ? "−" : "+"}${size}`);
}
