"""Whether a model's answers do what their goals ask, from the plan to the result. Run it on idle cores.

    python -m benchmarks.answers [-m PROVIDER/NAME] [--goals tuning|"held out"] [--only ID ...] [--show]

Each goal of answers.json is run once, and every call goes to the model. Code checks the result's language, its length,
its parts, and that it is no copy. Whether it is true or well written is not judged.
"""

import argparse
import asyncio
import json
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import metaflow
from benchmarks.architect import Steps
from metaflow import events

GOALS = Path(__file__).with_name("answers.json")
SPLITS = ("tuning", "held out")
COMMON_WORDS = {
    "en": "the and is are of to for with that it you your will be",
    "es": "el los las y es del por para con una pero puede como se",
    "fr": "le les et est des du pour avec une vous dans ses sont au",
    "de": "der die das und ist bis wir sie nicht für mit bitte außer wird",
}
SECONDS = 300
"""A goal fails if its run takes longer. The model's start does not count."""
RUN, MOST_COPIED = 6, 0.8
"""An answer is a copy if more than this share of its runs of six words were shown to it."""


def words_of(text):
    return re.findall(r"\w+(?:['\u2019-]\w+)*", text.lower())


def language_of(text):
    words = Counter(words_of(text))
    counts = {language: sum(words[each] for each in common.split()) for language, common in COMMON_WORDS.items()}
    return max(counts, key=counts.get) if any(counts.values()) else None


def runs_of(text):
    words = words_of(text)
    return {tuple(words[start : start + RUN]) for start in range(len(words) - RUN + 1)}


def text_misses(checks, text, shown):
    """The checks that `text` fails. `shown` is the goal, its inputs and the earlier steps' replies."""
    counts = {
        "words": len(words_of(text)),
        "sentences": sum(len(words_of(each)) > 1 for each in re.split(r"(?<=[.!?])\s+|\n", text)),
        "items": len(re.findall(r"(?m)^\s*(?:[-*•]|\d+[.)])\s", text)),
    }
    runs, earlier = runs_of(text), set().union(*map(runs_of, shown))
    met = {name: checks[name][0] <= count <= checks[name][1] for name, count in counts.items() if name in checks} | {
        "language": "language" not in checks or language_of(text) == checks["language"],
        "parts": all(re.search(part, text, re.IGNORECASE) for part in checks["parts"]),
        "no markup": not re.search(r"</?data\b", text),
        "no copy": checks.get("may_quote") or len(runs & earlier) <= MOST_COPIED * len(runs),
    }
    return [name for name, holds in met.items() if not holds]


def label_misses(labels, rows):
    if not (isinstance(rows, list) and len(rows) == len(labels) and all(isinstance(row, dict) for row in rows)):
        return ["rows"]
    right = [
        sum(str(row.get(column)).strip().lower() == label for row, label in zip(rows, labels, strict=True))
        for column in rows[0]
    ]
    return [] if max(right) >= len(labels) - 1 else ["labels"]


def misses(case, outcome, agents, replies):
    checks = case["checks"]
    if outcome.status != "succeeded":
        return [outcome.status]
    if "labels" in checks:
        return label_misses(checks["labels"], outcome.result)
    shown = [case["goal"], *case.get("inputs", {}).values(), *replies[:-1]]
    return text_misses(checks, str(outcome.result), shown) + (["agents"] if agents < checks.get("agents", 1) else [])


async def measure(case, folder, model):
    steps, replies, start = Steps(), {}, time.monotonic()

    def hear(event):
        steps.hear(event)
        if isinstance(event, events.ModelCall):
            replies[event.step] = event.answer.get("text", "")

    options = {"yes": True, "store": folder / "runs.db", "on_event": hear, "model": model, "timeout": SECONDS}
    outcome = await metaflow.run(case["goal"], inputs=case.get("inputs"), **options)
    return {
        "misses": misses(case, outcome, steps.agents, list(replies.values())),
        "seconds": time.monotonic() - start,
        "replies": list(replies.values()),
        "outcome": outcome,
    }


async def main():
    goals = json.loads(GOALS.read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", "--model", help="by default, whichever `metaflow run` would use")
    parser.add_argument("--goals", choices=SPLITS)
    parser.add_argument("--only", nargs="+", metavar="ID", choices=[case["id"] for s in SPLITS for case in goals[s]])
    parser.add_argument("--show", action="store_true", help="prints every reply")
    options = parser.parse_args()
    for split in [options.goals] if options.goals else SPLITS:
        rows = []
        for case in goals[split]:
            if options.only and case["id"] not in options.only:
                continue
            with tempfile.TemporaryDirectory() as folder:
                rows.append(row := await measure(case, Path(folder), options.model))
            verdict = f"misses {', '.join(row['misses'])}" if row["misses"] else "passes"
            print(f"{case['id']:18}{row['outcome'].usage.calls:3} calls {row['seconds']:5.0f} s  {verdict}", flush=True)
            for reply in row["replies"] if options.show else ():
                print(f"    {reply!r}")
        passed, seconds = sum(not row["misses"] for row in rows), sum(row["seconds"] for row in rows)
        print(f"{split}: {passed} of {len(rows)} pass, in {seconds:.0f} s\n", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
