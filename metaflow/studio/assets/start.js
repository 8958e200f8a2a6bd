// Starting a run: from a goal, or from a workflow's form.

import { get, post } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { flags } from "./format.js";
import { encoded, fileChip, picker, schemaForm } from "./forms.js";
import { models } from "./terms.js";
import { listing } from "./values.js";
import { attempt, card, chips, facts, field, notice, problems, submitKey } from "./widgets.js";

const draft = { goal: "", files: [] };

async function launch(job) {
  location.hash = `#/runs/${(await post("runs", job)).run}`;
}

function trial() {
  const input = h("input", { type: "number", min: 1, step: 1, placeholder: "all" });
  return { element: h("label.inline", "Try the first", input, "items"), read: () => Number(input.value) || null };
}

/** The first sentence. A built-in one goes on to list the inputs, which the form shows. */
export const gist = (description) => description.split(/(?<=\.)\s+Inputs?:/)[0];

export async function startPage(main, signal) {
  const [studio, workflows] = await Promise.all([get("studio", signal), get("workflows", signal)]);
  const placeholder = "Label each ticket with its topic and urgency, then write a brief for the support lead";
  const goal = h("textarea", {
    value: draft.goal,
    required: true,
    rows: 3,
    placeholder,
    "aria-label": "Goal",
    oninput: () => (draft.goal = goal.value),
  });
  const [shown, place, first, setup, warnings] = [h("div.files"), problems(), trial(), h("div"), h("div.stack")];

  function attach(files) {
    draft.files.push(
      ...files.map((file) => ({
        file,
        input:
          file.name
            .replace(/\.[^.]*$/, "")
            .replace(/[^\p{L}\p{N}]+/gu, "_")
            .replace(/^_|_$/g, "") || "file",
      })),
    );
    const chip = (each) => {
      const name = h("input", {
        value: each.input,
        required: true,
        "aria-label": `Input name for ${each.file.name}`,
        oninput: () => (each.input = name.value.trim()),
      });
      return fileChip(
        each.file,
        () => ((draft.files = draft.files.filter((other) => other !== each)), attach([])),
        h("small", "as"),
        name,
      );
    };
    fill(shown, draft.files.map(chip));
    first.element.hidden = !draft.files.length;
  }

  const onsubmit = attempt(async () => {
    await launch({
      goal: goal.value,
      files: await encoded(draft.files),
      first: draft.files.length ? first.read() : null,
    });
    Object.assign(draft, { goal: "", files: [] });
  }, place);
  const ondrop = (event) =>
    event.dataTransfer.files.length && (event.preventDefault(), attach([...event.dataTransfer.files]));
  const tile = ({ name, origin, description }) =>
    h(
      "a.tile",
      { href: `#/workflows/${encodeURIComponent(name)}` },
      h("span.title", h("strong", name), h("small", origin)),
      h("span.muted", gist(description) || "No description."),
    );

  fill(
    main,
    h(
      "div.page.narrow",
      h(
        "div.hero",
        h("h1", "What do you want done?"),
        h(
          "p.muted",
          studio.yes
            ? "A model writes a script for it, and a sandbox runs that at once (--yes)."
            : "A model writes a script for it. You read it, with its cost, before anything runs.",
        ),
      ),
      warnings,
      h(
        "form.composer",
        { onsubmit, onkeydown: submitKey, ondrop, ondragover: (event) => event.preventDefault() },
        goal,
        shown,
        h(
          "div.actions",
          picker(".ghost", "Attach files", "Attach files", attach),
          first.element,
          h("kbd", "Ctrl ↵"),
          h("button.primary", { type: "submit" }, "Write the script"),
        ),
      ),
      place,
      h("h2.section", "Or run a workflow"),
      h("div.tiles", workflows.map(tile)),
      setup,
    ),
  );
  attach([]);
  goal.focus();

  const doctor = await get("doctor", signal);
  const grants = flags(studio.grants);
  fill(
    warnings,
    doctor.problems.map((each) => notice("bad", each)),
    doctor.notices.map((each) => notice("warn", each)),
  );
  fill(
    setup,
    h("h2.section", "This studio's settings", h("small", "Set when it starts. The page cannot change them.")),
    h(
      "div.card",
      facts([
        [
          "Models",
          studio.mock
            ? "Invented answers (--mock)"
            : doctor.models &&
              models(Object.fromEntries(Object.entries(doctor.models).map(([name, each]) => [name, each.model]))),
        ],
        ["Grants", grants.length ? chips(grants) : "None: scripts reach no file, host or command"],
        ["Limits", chips(flags(studio.limits))],
        [
          "Isolation",
          doctor.isolation && `${doctor.isolation.strong ? doctor.isolation.name : "Weak"}: ${doctor.isolation.detail}`,
        ],
        ["Store", doctor.store?.location],
      ]),
    ),
  );
}

export async function workflowPage(main, signal, name) {
  const [all, { schema, rows }] = await Promise.all([
    get("workflows", signal),
    get(`workflows/${encodeURIComponent(name)}`, signal),
  ]);
  const [form, place, first] = [schemaForm(schema, { attach: true }), problems(), trial()];
  const readsGoal =
    !schema.title && rows.some(([, , pieces]) => pieces.some(([style, part]) => !style && /\bgoal\b/.test(part)));
  const goal = h("textarea", { rows: 1 });
  const onsubmit = attempt(
    async () => launch({ workflow: name, goal: goal.value, first: first.read(), ...(await form.read()) }),
    place,
  );
  document.title = `${name} · metaflow`;
  fill(
    main,
    h(
      "div.page.narrow",
      h("div", h("a.button.ghost.small", { href: "#/" }, icon("back"), "All workflows")),
      h("div.intro", h("h1", name), h("p.muted", gist(all.find((each) => each.name === name).description))),
      h(
        "form",
        { onsubmit, onkeydown: submitKey },
        card(
          "Inputs",
          null,
          h(
            "div.pad",
            readsGoal && field(["Goal", h("small", "optional")], goal, "In place of the goal that it was saved with"),
            form.size ? form.element : h("p.muted", "This workflow takes no inputs."),
            place,
          ),
          h(
            "footer.actions",
            form.size > 0 && first.element,
            h("button.primary", { type: "submit" }, icon("play"), "Run"),
          ),
        ),
      ),
      h("details.card", h("summary", "Read the script"), listing(rows)),
    ),
  );
  main.querySelector("textarea, select, input:not([hidden])")?.focus();
}
