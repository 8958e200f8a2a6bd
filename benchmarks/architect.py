"""How often an architect's script runs, and whether it has the steps that the goal asked for.

    python benchmarks/architect.py [-m PROVIDER/NAME] [--invent-replies] [--only ID ...] [--keep FOLDER]

Each goal of goals.json is run once, with the default repairs and fallback. The steps are judged by what the run did,
as its events tell it, and the result by its shape. Whether an answer is right is not judged.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import metaflow
from metaflow import events
from metaflow.prompt_files import table

GOALS = Path(__file__).with_name("goals.json")
ENDINGS = ("first time", "after repair", "fallback", "not at all")
PER_ITEM = ("annotate", "classify", "link", "dedupe")
KINDS = ("agent", "summarize", "rank", *PER_ITEM)


@dataclass
class Steps:
    """The shape of the last script's run. A step is one deeper than the deepest that had finished when it began.

    An operator is a step too. `annotate` counts as one agent for each item, and `summarize` as one.
    """

    agents: int = 0
    at_once: int = 0
    in_turn: int = 0
    running: dict = field(default_factory=dict)
    uncounted: set = field(default_factory=set)

    def hear(self, event):
        if isinstance(event, events.Script) and event.state == "approved":
            self.__init__()
        elif isinstance(event, events.StepStart) and event.kind in KINDS and event.name != "architect":
            self.agents += 1
            self.running[event.step] = self.in_turn + 1
            self.at_once = max(self.at_once, len(self.running))
            if event.kind in PER_ITEM:
                self.uncounted.add(event.step)
        elif isinstance(event, events.StepProgress) and event.step in self.uncounted:
            self.uncounted.remove(event.step)
            self.agents += event.total - 1
            self.at_once = max(self.at_once, event.total)
        elif isinstance(event, events.StepFinish) and event.step in self.running:
            self.in_turn = max(self.in_turn, self.running.pop(event.step))


def has_shape(result, shape, items):
    if shape == "rows":
        return isinstance(result, list) and len(result) == items and all(isinstance(row, dict) for row in result)
    if shape == "files":
        return isinstance(result, dict) and len(result) == items
    return isinstance(result, str if shape == "text" else dict)


def is_copied(script):
    """A small architect may hand back the task or column of an example, or JSON where a task should be."""
    plan = table("architect/plan.toml")
    examples = [*plan["steps"]["examples"], *plan["items"]["examples"], *table("embedded.toml")["steps"]["examples"]]
    texts = [step["task"] for example in examples for step in example.get("steps", ())]
    texts += [f'"{column["name"]}": {{' for example in examples for column in example.get("columns", ())]
    return any(text in script for text in [*texts, '\'{"name":'])


def misses(case, steps, outcome):
    """The expectations that the run did not meet."""
    expect, result = case["expect"], outcome.result
    items = len(case["inputs"][expect["each"]]) if "each" in expect else 0
    rows = result if has_shape(result, "rows", items) else [{}]
    met = {name: getattr(steps, name) >= expect.get(name, 0) for name in ("agents", "at_once", "in_turn")} | {
        "at_most": steps.agents <= expect.get("at_most", steps.agents),
        "own words": not is_copied(outcome.script or ""),
        "each": steps.at_once >= items,
        "result": "result" not in expect or has_shape(result, expect["result"], items),
        "columns": all(any(part in name.lower() for name in row) for part in expect.get("columns", ()) for row in rows),
    }
    return [name for name, holds in met.items() if not holds]


def ending_of(outcome):
    if outcome.status in ("succeeded", "partial"):
        return "after repair" if outcome.repairs else "first time"
    return "fallback" if outcome.status == "fallback" else "not at all"


async def measure(case, folder, models):
    places = {"table": {"output": folder / "out.csv"}, "text": {"output": folder / "out.md"}}
    place = places.get(case.get("wants")) or ({"out_dir": folder / "out"} if case.get("wants") == "files" else {})
    steps, start = Steps(), time.monotonic()
    outcome = await metaflow.run(
        case["goal"],
        inputs=case.get("inputs"),
        schema=case.get("schema"),
        yes=True,
        store=folder / "runs.db",
        on_event=steps.hear,
        **place,
        **models,
    )
    return {
        "id": case["id"],
        "ending": ending_of(outcome),
        "misses": misses(case, steps, outcome),
        "seconds": time.monotonic() - start,
        "outcome": outcome.to_json(),
    }


def summary(rows):
    endings = Counter(row["ending"] for row in rows)
    own = [row for row in rows if row["ending"] in ENDINGS[:2]]
    return "\n".join(
        [
            ", ".join(f"{ending}: {endings[ending]}" for ending in ENDINGS),
            f"without the fallback: {len(own)} of {len(rows)}",
            f"and with no failed step: {sum(row['outcome']['status'] == 'succeeded' for row in own)}",
            f"and with the steps asked for: {sum(not row['misses'] for row in own)}",
            f"calls: {sum(row['outcome']['usage']['calls'] for row in rows)}",
        ]
    )


def models_for(options):
    chosen = {"model": options.model, "architect_writes": options.architect_writes, "call_timeout": 3600}
    if options.invent_replies:
        from metaflow.models import ModelCatalog
        from metaflow.models.mock import MockModel
        from metaflow.settings import load_settings

        architect, _ = ModelCatalog(load_settings(model=options.model), lambda *_: None).choices()["architect"]
        chosen |= {"model": MockModel(), "architect": architect}
    return chosen


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", "--model", help="by default, whichever `metaflow run` would use")
    parser.add_argument("--architect-writes", choices=["script", "plan"])
    parser.add_argument("--invent-replies", action="store_true", help="only the architect is a real model")
    cases = json.loads(GOALS.read_text(encoding="utf-8"))["goals"]
    parser.add_argument("--only", nargs="+", metavar="ID", choices=[case["id"] for case in cases])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="saves each goal's script and outcome there")
    options = parser.parse_args()
    models, rows = models_for(options), []
    for case in cases:
        if options.only and case["id"] not in options.only:
            continue
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row := await measure(case, Path(folder), models))
        steps = f"misses {', '.join(row['misses'])}" if row["misses"] else "as asked"
        calls = row["outcome"]["usage"]["calls"]
        print(f"{row['id']:22}{row['ending']:14}{calls:3} calls {row['seconds']:5.0f} s  {steps}", flush=True)
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            (options.keep / f"{row['id']}.json").write_text(json.dumps(row, indent=2), encoding="utf-8")
    print(f"\n{summary(rows)}")


if __name__ == "__main__":
    asyncio.run(main())
