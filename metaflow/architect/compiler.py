"""Turns a small architect's plan into an ordinary script.

Every plan that fits its schema compiles: a need that names no earlier step is dropped, an empty task becomes the goal,
and no step's result is left unused. The model's words appear only in literals, never in a name or a comment.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from metaflow.architect import texts
from metaflow.architect.brief import Brief
from metaflow.architect.literals import group, indented, literal
from metaflow.architect.shapes import Source, listed, piece_size, sources
from metaflow.architect.static import helpers_for

Json = dict[str, Any]


@dataclass
class _Step:
    variable: str
    name: str
    task: str
    tools: list[str]
    needs: list["_Step"] = field(default_factory=list)

    @property
    def level(self) -> int:
        return 1 + max((need.level for need in self.needs), default=0)


def compile_plan(plan: Json, brief: Brief, remarks: Sequence[str] = ()) -> str:
    return _Compiler(plan, brief, " ".join([brief.goal, *remarks])).script()


class _Compiler:
    def __init__(self, plan: Json, brief: Brief, goal: str) -> None:
        self.plan, self.brief, self.goal = plan, brief, goal
        self.words = texts.table("architect/plan.toml")
        self.wants = "schema" if brief.schema is not None else brief.wants
        self.source = next((each for each in sources(brief) if plan.get("input", each.name) == each.name), None)
        self.shared = [name for name in brief.inputs if self.source is None or name != self.source.name]
        self.constants: Json = {"GOAL": goal}

    def script(self) -> str:
        body = self._after(None) if self.source is None else self._over(self.source)
        if self.shared:
            reads = [f"{literal(name)}: await condense(GOAL, inputs[{literal(name)}])" for name in self.shared]
            body.insert(0, group("shared = {", reads, "}"))
        main = "\n\n".join(body)
        helpers = helpers_for(main)
        imports = [f"import {name}" for name in ("json", "re") if any(re.search(rf"\b{name}\.", h) for h in helpers)]
        constants = [f"{name} = {literal(value)}" for name, value in self.constants.items()]
        if any("PIECE" in helper for helper in helpers):
            constants.append(f"PIECE = {piece_size(self.brief)}  # the most tokens of one value that a call is shown")
        head = "\n\n".join(filter(None, ["\n".join(imports), "\n".join(constants)]))
        return ("\n\n\n" if helpers else "\n\n").join([head, *helpers, main]) + "\n"

    def _over(self, source: Source) -> list[str]:
        """The work on each item of an input, and then the steps or the layout that make the result."""
        value = f"inputs[{literal(source.name)}]"
        task = self.plan["each"].strip() or self.goal
        columns = _columns(self.plan.get("columns", ()))
        lists = listed(self.brief.schema)
        merges = bool(self.plan.get("steps")) or (self.wants == "schema" and lists is None)
        if source.kind == "text" and not merges and self.wants not in ("table", "schema"):
            call = group("rewrite(", [literal(task), value, "shared" if self.shared else "{}", 'name="rewrite"'], ")")
            return [self._returned(f"await {call}")]
        items = f"items = chunks({value}, PIECE)" if source.kind == "text" else f"items = {value}"
        if merges:
            work = self._each(source, task, None)
            end = ["succeeded(answers)\nnotes = await condense(GOAL, as_report(items, answers))", *self._after("notes")]
        elif lists:
            work = self._each(source, task, lists["item"])
            end = [f"return {{{literal(lists['key'])}: succeeded(answers)}}" if lists["key"] is not None else "return succeeded(answers)"]
        elif self.wants == "files":
            work = self._rewritten(task) if source.kind == "files" else self._each(source, task, None)
            end = ["return as_files(items, answers)"]
        elif "columns" in self.plan:
            work = self._each(source, task, columns)
            end = ['return as_rows(items, answers, ITEM["required"])']
        else:
            work, end = self._each(source, task, None), ["return as_report(items, answers)"]
        spread = f"{items}\nanswers = await pipeline(items, work_on, return_exceptions=True)"
        return [f"async def work_on(item):\n{indented(work)}\n", spread, *end]

    def _each(self, source: Source, task: str, schema: Json | None) -> str:
        label, value = ('item["path"]', 'item["text"]') if source.kind == "files" else ('"item"', "item")
        if schema is not None:
            self.constants["ITEM"] = schema
        call = self._agent(
            task,
            context=[f"{label}: await condense(GOAL, {value})"],
            schema=None if schema is None else "ITEM",
            name=label if source.kind == "files" else literal(source.name),
            tools=self.plan.get("tools", ()),
        )
        return f"return await {call}"

    def _rewritten(self, task: str) -> str:
        arguments = [literal(task), 'item["text"]', "shared" if self.shared else "{}", 'name=item["path"]']
        return group("return await rewrite(", [*arguments, *_tools(self.plan.get("tools", ()))], ")")

    def _after(self, notes: str | None) -> list[str]:
        """The plan's steps, level by level. `notes` names the merged work on the items, if there was any."""
        steps = _linked(self.plan.get("steps", ()), self.goal)
        schema = self.brief.schema
        if self.wants == "table":
            schema = {"type": "array", "items": _columns(self.plan["columns"]), "minItems": 1, "maxItems": 12}
        if schema is not None:
            self.constants["RESULT"] = schema
        *early, last = steps

        def call(step: _Step) -> str:
            labels = _distinct([need.name for need in step.needs], taken=self.shared)
            context = [f"{literal(label)}: {need.variable}" for label, need in zip(labels, step.needs, strict=True)]
            if notes and not step.needs:
                context.append(f'"notes": {notes}')
            shaped = "RESULT" if step is last and schema is not None else None
            return self._agent(step.task, context=context, schema=shaped, name=literal(step.name), tools=step.tools)

        lines = []
        for level in range(1, last.level):
            together = [step for step in early if step.level == level]
            calls = [call(step) for step in together]
            work = calls[0] if len(calls) == 1 else group("parallel([", calls, "])")
            lines.append(f"{', '.join(step.variable for step in together)} = await {work}")
        return [*lines, self._returned(f"await {call(last)}")]

    def _agent(self, task: str, *, context: list[str], schema: str | None, name: str, tools: Sequence[str]) -> str:
        context = ["**shared"] * bool(self.shared) + context
        arguments = [literal(task if schema else f"{task} {self.words['briefly']}")]
        arguments += [group("context={", context, "}")] if context else []
        arguments += [f"schema={schema}"] if schema else []
        return group("agent(", [*arguments, *_tools(tools), f"name={name}"], ")")

    def _returned(self, value: str) -> str:
        return f'result = {value}\nreturn {{"result.md": result}}' if self.wants == "files" else f"return {value}"


def _linked(planned: Sequence[Json], goal: str) -> list[_Step]:
    """The steps with their needs resolved. The last one needs, directly or not, all the others."""
    steps: list[_Step] = []
    for number, each in enumerate(planned or [{"name": "merge", "needs": [], "task": ""}], 1):
        named = {_key(need) for need in each["needs"]}
        needs = [step for step in steps if _key(step.name) in named]
        name = each["name"].strip() or f"step {number}"
        steps.append(_Step(f"step{number}", name, each["task"].strip() or goal, each.get("tools", []), needs))
    used = {need.variable for step in steps for need in step.needs}
    loose = [step for step in steps if step.variable not in used]
    if len(loose) > 1:
        steps.append(_Step(f"step{len(steps) + 1}", "merge", goal, [], loose))
    return steps


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _distinct(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    seen = list(taken)
    for name in names:
        seen.append(next(n for i in range(1, len(seen) + 2) if (n := name if i == 1 else f"{name} {i}") not in seen))
    return seen[len(taken) :]


def _columns(columns: Sequence[Json]) -> Json:
    properties = {}
    for column in columns:
        choices = list(dict.fromkeys(filter(None, map(str.strip, column["choices"]))))
        cell = {"type": "string", "enum": choices} if len(choices) > 1 else {"type": "string", "maxLength": 400}
        properties[column["name"].strip() or "result"] = cell
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _tools(names: Sequence[str]) -> list[str]:
    return [f"tools={literal(list(dict.fromkeys(names)))}"] if names else []
