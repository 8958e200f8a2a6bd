// Results and scripts as something to read.

import { fill, h } from "./dom.js";
import { counted, number, text } from "./format.js";

const [ROWS, CHARACTERS, COLUMNS] = [50, 20_000, 40];
const isRecord = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
const isFlat = (value) => !isRecord(value) && !Array.isArray(value);

/** Long text opens with its start, since laying out megabytes would hold up the page. */
export function long(spec, content) {
  const element = h(spec);
  const rest = content.length - CHARACTERS;
  const more = h("button.link", { onclick: () => fill(element, content) }, `Show ${number(rest)} more characters`);
  return fill(element, rest > 0 ? [content.slice(0, CHARACTERS).replace(/[\ud800-\udbff]$/, ""), "… ", more] : content);
}

export function value(data, depth = 0) {
  if (typeof data === "string") return data ? long("div.prose", data) : h("div.prose.muted", "empty text");
  if (isFlat(data) || depth > 2 || !Object.keys(data).length) return long("pre", text(data));
  if (!Array.isArray(data)) {
    const entry = ([name, each]) => h("div", h("dt", name), h("dd", value(each, depth + 1)));
    return paged(Object.entries(data), entry, (body) => [body], "dl.record", "field");
  }
  const columns = data.every(isRecord) ? [...new Set(data.flatMap(Object.keys))] : [];
  if (!columns.length || columns.length > COLUMNS) {
    return paged(
      data,
      (each) => h("li", value(each, depth + 1)),
      (body) => [body],
      "ol.items",
      "item",
    );
  }
  return table(columns, data, (row) => columns.map((name) => cell(Object.hasOwn(row, name) ? row[name] : "")));
}

export function cell(data) {
  const listed = Array.isArray(data) && data.every(isFlat);
  return long(
    "span",
    listed ? data.map(text).join(", ") : typeof data === "string" ? data : JSON.stringify(data ?? null),
  );
}

export function table(columns, rows, cells) {
  const head = h(
    "thead",
    h(
      "tr",
      columns.map((name) => h("th", name)),
    ),
  );
  const wrap = (body) => h("div.scroll", { tabIndex: 0 }, h("table", head, body));
  return paged(
    rows,
    (row) =>
      h(
        "tr",
        cells(row).map((each) => h("td", each)),
      ),
    wrap,
    "tbody",
    "row",
  );
}

function paged(items, draw, wrap, spec, noun) {
  const [body, foot] = [h(spec), h("p.more")];
  function more(count) {
    const shown = Math.min(items.length, body.childElementCount + count);
    body.append(...items.slice(body.childElementCount, shown).map(draw));
    const next = h("button.link", { onclick: () => more(10 * ROWS) }, "Show more");
    fill(foot, shown < items.length && [`${number(shown)} of ${counted(items.length, noun)}. `, next]);
  }
  more(ROWS);
  return h("div.paged", wrap(body), foot);
}

/** `rows` are [sign, number, pieces]. `marks` maps a line to [{tone, message}], which are shown beneath it. */
export function listing(rows, { diff = false, marks = new Map() } = {}) {
  const line = ([sign, at, pieces]) => {
    const notes = marks.get(at) ?? [];
    const facts = { "data-line": at, "data-sign": diff && sign !== " " ? sign : null, "data-tone": notes[0]?.tone };
    return [
      h(
        "div.line",
        facts,
        h("span.no", at),
        h(
          "code",
          pieces.map(([style, part]) => (style ? h(`span.${style}`, part) : part)),
        ),
      ),
      notes.map(({ tone, message }) => h("div.remark", { "data-tone": tone }, message)),
    ];
  };
  return h("div.listing", rows.filter(([sign]) => diff || sign !== "-").map(line));
}

export function patch(unified) {
  const row = (line) =>
    /^[+-](?![+-]{2} )/.test(line)
      ? [line[0], null, [["", line.slice(1)]]]
      : [" ", null, [["comment", line.replace(/^ /, "")]]];
  return listing(unified.trimEnd().split("\n").map(row), { diff: true });
}
