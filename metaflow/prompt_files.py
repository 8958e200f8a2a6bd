"""Reads the files of metaflow_prompts."""

import json
import tomllib
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import metaflow_prompts

ROOT = Path(metaflow_prompts.__file__).parent


@cache
def read(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8")


@cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads(read(name))


def plan_examples(examples: Sequence[dict[str, Any]], fields: Collection[str]) -> str:
    """Examples of architect/plan.toml as a model is shown them, with only the `fields` that its own plan will have."""
    plans = [json.dumps({name: each[name] for name in fields if name in each}, ensure_ascii=False) for each in examples]
    return "\n\n".join(f"Goal: {each['goal']}\nPlan: {plan}" for each, plan in zip(examples, plans, strict=True))
