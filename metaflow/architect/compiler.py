"""Turns a small architect's plan into an ordinary script.

Every plan that fits its schema compiles as it is written, with all of its steps, columns and choices. Only gaps are
filled: an empty task becomes the goal, and a merge is added if a step's result would be left unused.
The model's words appear only in literals, never in a name or a comment.
"""

import re
from collections.abc import Sequence

from metaflow import prompt_files
from metaflow.architect.codegen import bracketed, indented, literal
from metaflow.architect.fallback import helpers_for
from metaflow.architect.input_splitting import SplittableInput, piece_size, splittable_inputs
from metaflow.architect.plan_prompt import REWRITE_KINDS
from metaflow.architect.plan_steps import PlanStep, link_steps
from metaflow.architect.requirements import Requirements
from metaflow.architect.result_list import result_list
from metaflow.data.previews import image_items
from metaflow_sandbox.types import Json


def compile_plan(plan: Json, requirements: Requirements, remarks: Sequence[str] = ()) -> str:
    return _Compiler(plan, requirements, " ".join([requirements.goal, *remarks])).script()


class _Compiler:
    """Writes the source of the script for one plan."""

    def __init__(self, plan: Json, requirements: Requirements, goal: str) -> None:
        self.plan, self.requirements, self.goal = plan, requirements, goal
        self.wording = prompt_files.table("architect/plan.toml")
        self.briefly = f" {self.wording['briefly']}"
        self.wants = "schema" if requirements.schema is not None else requirements.wants
        candidates = (each for each in splittable_inputs(requirements) if plan.get("input", each.name) == each.name)
        self.split_input = next(candidates, None)
        split_name = self.split_input.name if self.split_input else None
        self.shared = [name for name in requirements.inputs if name != split_name]
        """The inputs that every call is shown."""
        self.has_images = bool(image_items(requirements.inputs))
        self.tools = plan.get("tools", ())
        """For the work on each item."""
        self.constants = {"GOAL": literal(goal)}

    def script(self) -> str:
        body = self._steps() if self.split_input is None else self._per_item(self.split_input)
        if self.shared:
            reads = [f"{literal(name)}: await condense(GOAL, inputs[{literal(name)}])" for name in self.shared]
            body.insert(0, bracketed("shared = {", reads, "}"))
        main = "\n\n".join(body)
        helpers = helpers_for(main)
        imports = ["import re"] if any(re.search(r"\bre\.", helper) for helper in helpers) else []
        constants = [f"{name} = {value}" for name, value in self.constants.items()]
        if self.split_input or self.shared:
            tokens = piece_size(self.requirements)
            constants.append(f"PIECE = {tokens}  # the most tokens of one value that a call is shown")
        head = "\n\n".join([*imports, "\n".join(constants)])
        return ("\n\n\n" if helpers else "\n\n").join([head, *helpers, main]) + "\n"

    def _per_item(self, source: SplittableInput) -> list[str]:
        """The work on the items of an input, and the code that makes the result of it."""
        value, combines = f"inputs[{literal(source.name)}]", self.plan.get("then") == "combine"
        rewrites = self.plan["kind"] in REWRITE_KINDS and not combines and self.wants in (None, "text", "files")
        if source.kind == "text" and rewrites:
            return [self._returned(f"await {self._rewrite(value, literal(source.name))}")]
        items = f"items = chunks({value}, PIECE)" if source.kind == "text" else f"items = {value}"
        if source.kind == "files" and rewrites and not self.has_images:
            work = _fan_out(items, self._rewrite('item["text"]', 'item["path"]'))
            return [work, f"return {'as_files' if self.wants == 'files' else 'as_report'}(items, answers)"]
        as_list = result_list(self.requirements)
        needs_one_answer = (
            as_list is None if self.wants == "schema" else source.kind == "text" and self.wants != "table"
        )
        if combines or needs_one_answer:
            if not self.tools:
                return [self._returned(f"await {self._summarize(value)}")]
            notes = self._answers(source, items, self.wording["notes"], None)
            return [notes, self._returned(f"await {self._summarize('as_notes(items, answers)')}")]
        return self._one_result_each(source, items, as_list)

    def _one_result_each(self, source: SplittableInput, items: str, as_list: Json | None) -> list[str]:
        task = self.wording["each"]
        if as_list:
            rows = "succeeded(answers)"
            result = rows if as_list["key"] is None else f"{{{literal(as_list['key'])}: {rows}}}"
            return [self._answers(source, items, task, as_list["item"]), f"return {result}"]
        if "columns" in self.plan:
            schema = _row_schema(self.plan["columns"])
            if self.tools:
                return [self._answers(source, items, task, schema), 'return as_rows(items, answers, ITEM["required"])']
            return [f"{items}\nrows = await {self._annotate(source, task, schema)}\nreturn tidy(rows)"]
        work = self._answers(source, items, task, None)
        if self.wants == "files":
            return [work, "return as_files(items, answers)"]
        # A small model cannot tell whether one overall answer is wanted or one for each item, so a report has both.
        overall = f"overall = await {self._summarize('as_notes(items, answers)')}"
        return [work, overall + '\nreturn f"{overall}\\n\\n{as_report(items, answers)}"']

    def _answers(self, source: SplittableInput, items: str, task: str, schema: Json | None) -> str:
        """Code that sets `answers` to each item's answer or error. With tools, each item needs an agent of its own."""
        if not self.tools:
            call = self._annotate(source, task, schema, *([] if schema is None else ['column="answer"']))
            return f"{items}\nrows = await {call}\nanswers = answers_in(rows)"
        content = "content(item)" if self.has_images else 'item["text"]'
        label, value = ('item["path"]', content) if source.kind == "files" else ('"item"', "item")
        call = self._agent(
            f"{self.goal}\n{task}",
            context=[f"{label}: await condense(GOAL, {value})"],
            schema=self._constant("ITEM", schema),
            name=label if source.kind == "files" else literal(source.name),
            tools=self.tools,
        )
        return _fan_out(items, call)

    def _annotate(self, source: SplittableInput, task: str, schema: Json | None, *more: str) -> str:
        rules = f"\n{task} {self.wording['language']}{self.briefly if schema is None else ''}"
        self.constants["TASK"] = f"GOAL + {literal(rules)}"
        first = ["items", "TASK", *([f"schema={self._constant('ITEM', schema)}"] if schema is not None else []), *more]
        return self._operator("annotate", first, source.name)

    def _summarize(self, items: str) -> str:
        if schema := self._constant("RESULT", self.requirements.schema):
            return self._operator("summarize", [items, "GOAL", f"schema={schema}"], "merge")
        return self._operator("summarize", [items, f"GOAL + {self._constant('BRIEFLY', self.briefly)}"], "merge")

    def _operator(self, operator: str, first: list[str], name: str) -> str:
        context = ["context=shared"] if self.shared else []
        return bracketed(f"{operator}(", [*first, *context, "piece_tokens=PIECE", f"name={literal(name)}"], ")")

    def _rewrite(self, text: str, name: str) -> str:
        arguments = ["GOAL", text, "shared" if self.shared else "{}", *_tools(self.tools)]
        return bracketed("rewrite(", [*arguments, f"name={name}"], ")")

    def _steps(self) -> list[str]:
        """The plan's steps, level by level."""
        *early, last = link_steps(self.plan["steps"], self.goal)
        if not early and last.task != self.goal:  # a lone step does the whole job, of which its task may omit a part
            last.task = f"{self.goal}\n{last.task}"
        schema = self.requirements.schema
        if self.wants == "table":
            schema = {
                "type": "array",
                "items": _row_schema(self.plan["columns"]),
                "minItems": 1,
                "maxItems": self.plan["rows"],
            }

        def call(step: PlanStep) -> str:
            labels = _unique_labels([need.name for need in step.needs], taken=self.shared)
            context = [f"{literal(label)}: {need.variable}" for label, need in zip(labels, step.needs, strict=True)]
            result_schema = self._constant("RESULT", schema) if step is last else None
            return self._agent(
                step.task, context=context, schema=result_schema, name=literal(step.name), tools=step.tools
            )

        lines = []
        for level in range(1, last.level):
            together = [step for step in early if step.level == level]
            calls = [call(step) for step in together]
            work = calls[0] if len(calls) == 1 else bracketed("parallel([", calls, "])")
            lines.append(f"{', '.join(step.variable for step in together)} = await {work}")
        return [*lines, self._returned(f"await {call(last)}")]

    def _agent(self, task: str, *, context: list[str], schema: str | None, name: str, tools: Sequence[str]) -> str:
        self.constants["SYSTEM"] = f"{literal(self.wording['worker'])} + GOAL"
        if self.shared:
            context = ["**shared", *context]
        arguments = [literal(task) if schema else f"{literal(task)} + {self._constant('BRIEFLY', self.briefly)}"]
        if context:
            arguments.append(bracketed("context={", context, "}"))
        if schema:
            arguments.append(f"schema={schema}")
        return bracketed("agent(", [*arguments, *_tools(tools), "system=SYSTEM", f"name={name}"], ")")

    def _constant(self, name: str, value: Json | str | None) -> str | None:
        if value is None:
            return None
        self.constants[name] = literal(value)
        return name

    def _returned(self, value: str) -> str:
        return f'result = {value}\nreturn {{"result.md": result}}' if self.wants == "files" else f"return {value}"


def _fan_out(items: str, call: str) -> str:
    work_on = f"async def work_on(item):\n{indented(f'return await {call}')}"
    return f"{work_on}\n\n\n{items}\nanswers = await pipeline(items, work_on, return_exceptions=True)"


def _unique_labels(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    seen = list(taken)
    for name in names:
        seen.append(next(n for i in range(1, len(seen) + 2) if (n := name if i == 1 else f"{name} {i}") not in seen))
    return seen[len(taken) :]


def _row_schema(columns: Sequence[Json]) -> Json:
    """A column or a choice that is listed twice counts once."""
    distinct = dict.fromkeys(
        (each["name"].strip() or "result", tuple(dict.fromkeys(filter(None, map(str.strip, each["choices"])))))
        for each in columns
    )
    names = _unique_labels([name for name, _ in distinct], taken=())
    properties = {
        name: {"type": "string", "enum": list(choices)} if choices else {"type": "string", "maxLength": 1000}
        for name, (_, choices) in zip(names, distinct, strict=True)
    }
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _tools(names: Sequence[str]) -> list[str]:
    return [f"tools={literal(list(dict.fromkeys(names)))}"] if names else []
