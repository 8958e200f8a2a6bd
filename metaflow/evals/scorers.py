"""The built-in scorers. Each gives an output a score from 0 to 1, and the reason."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from metaflow import prompt_files
from metaflow.errors import UsageError
from metaflow.evals.cases import Case, parsed_if_json
from metaflow_sandbox.language.agent import agent
from metaflow_sandbox.types import Json

Score = tuple[float, str | None]

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
_VERDICT = {
    "type": "object",
    "properties": {"reason": {"type": "string", "maxLength": 600}, "correct": {"type": "boolean"}},
    "required": ["reason", "correct"],
    "additionalProperties": False,
}


def same(output: Any, expected: Any) -> bool:
    """Two texts are compared as text. Text is parsed before it is compared with another type, since cells are text."""
    if isinstance(output, str) and isinstance(expected, str):
        return normalized(output) == normalized(expected)
    output, expected = _typed(output), _typed(expected)
    if isinstance(output, dict) and isinstance(expected, dict):
        return output.keys() == expected.keys() and all(same(output[key], expected[key]) for key in output)
    if isinstance(output, list) and isinstance(expected, list):
        return len(output) == len(expected) and all(map(same, output, expected))
    return type(output) is type(expected) and bool(output == expected)


def normalized(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\xa0", " ")).strip()


def _typed(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip()
        words = {"true": True, "false": False, "null": None}
        return Decimal(text) if _NUMBER.fullmatch(text) else words.get(text.lower(), parsed_if_json(text))
    return Decimal(str(value)) if isinstance(value, int | float) and not isinstance(value, bool) else value


def exact(output: Any, expected: Any) -> Score:
    return float(same(output, expected)), None


def contains(output: Any, expected: Any) -> Score:
    text = folded("\n".join(_text(each) for _, each in _leaves(output)))
    missing = [each for each in _phrases(expected) if folded(each) not in text]
    return (0.0, f"missing: {', '.join(missing)}") if missing else (1.0, None)


def fields(output: Any, expected: Any) -> Score:
    output, wanted = parsed_if_json(output), dict(_leaves(parsed_if_json(expected), lists=False))
    wrong = [".".join(map(str, path)) for path, value in wanted.items() if not same(_at(output, path), [value])]
    return 1 - len(wrong) / len(wanted), f"wrong: {', '.join(wrong)}" if wrong else None


def _at(value: Any, path: Sequence[Any]) -> list[Any]:
    """What is at the path, in a list; or an empty list."""
    try:
        for part in path:
            value = value[part] if isinstance(value, dict | list) else {}[part]
    except (KeyError, IndexError, TypeError):
        return []
    return [value]


def _leaves(value: Any, path: tuple[Any, ...] = (), *, lists: bool = True) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each innermost value with its path. Without `lists`, a nested list of plain values counts as one value."""
    if isinstance(value, dict) and value:
        for key, each in value.items():
            yield from _leaves(each, (*path, key), lists=lists)
    elif isinstance(value, list) and value and (lists or not path or isinstance(value[0], dict)):
        for at, each in enumerate(value):
            yield from _leaves(each, (*path, at), lists=lists)
    else:
        yield path, value


def _phrases(expected: Any) -> list[str]:
    return [_text(each) for _, each in _leaves(parsed_if_json(expected))]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def folded(text: str) -> str:
    return " ".join(normalized(text).casefold().split())


WITHOUT_MODEL: dict[str, Callable[[Any, Any], Score]] = {"exact": exact, "contains": contains, "fields": fields}


def check_cases(cases: Sequence[Case], scorer: str, rubric: str | None) -> None:
    """Raises UsageError for a case that the scorer could never fail, or never pass."""
    if scorer == "script" or (scorer == "judge" and rubric):
        return
    for case in cases:
        expected = parsed_if_json(case.expected)
        if expected is None or (isinstance(expected, str) and not expected.strip()):
            advice = "Give a --rubric" if scorer == "judge" else "If another column holds it, name it with --expected"
            raise UsageError(
                f"Case {case.id} has no `expected` value; its inputs are {', '.join(case.inputs) or 'empty'}. "
                f"{advice}, or fill it in."
            )
        if scorer == "contains" and (expected in ([], {}) or not all(map(folded, _phrases(expected)))):
            raise UsageError(f"Case {case.id} expects an empty phrase, which every output contains. Fill it in.")
        if scorer == "fields" and not (isinstance(expected, dict | list) and expected):
            raise UsageError(
                f"--scorer fields needs an object as `expected`, and case {case.id} has {expected!r:.60}. "
                "In a table, write a column expected.NAME for each field."
            )


async def judge(case: Case, goal: str, output: Any, rubric: str | None) -> Json:
    """Ask a model whether the output is right. Returns `{score, reason}`, as a scorer script would."""
    prompts, rules = prompt_files.table("evals/judge.toml"), []
    shown = {"task": goal, "inputs": case.inputs} if goal else {"inputs": case.inputs}
    if case.expected not in (None, ""):
        rules.append(prompts["reference"])
        shown["reference"] = case.expected
    if rubric:
        rules.append(prompts["rubric"].format(rubric=rubric))
    verdict = await agent(
        "\n\n".join([*rules, prompts["question"]]),
        context=shown | {"output": output},
        system=prompts["system"],
        schema=_VERDICT,
        name="judge",
    )
    return {"score": verdict["correct"], "reason": verdict["reason"]}


def read_verdict(verdict: Any) -> Score:
    """What a judge or a scorer script returned. Raises ValueError if it is not a score."""
    score, reason = (verdict.get("score"), verdict.get("reason")) if isinstance(verdict, dict) else (verdict, None)
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise ValueError(f'it returned {verdict!r:.80}, not True, False, a number from 0 to 1 or {{"score", "reason"}}')
    return float(score), None if reason is None else str(reason)
