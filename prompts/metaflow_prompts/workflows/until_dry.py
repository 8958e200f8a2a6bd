"""Searches in rounds until nothing new turns up. Inputs: task (what to find); optional context (where to look), tools
(names of granted tools), finders (per round), patience (empty rounds that end it), rounds (the most). Result:
{"items" (list of text), "dry" (bool: false if the rounds ran out first), "rounds"}.
"""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator


def as_names(value):
    return re.findall(r"[\w.-]+", value) if isinstance(value, str) else value


class Inputs(BaseModel, extra="forbid"):
    task: str = Field(goal or ..., min_length=1, description="What to find")
    context: Any = Field(None, description="The material to search")
    tools: Annotated[list[str], BeforeValidator(as_names)] = Field([], description="Granted tools to search with")
    finders: int = Field(2, ge=1, le=16, description="Agents in each round")
    patience: int = Field(2, ge=1, le=10, description="Rounds in a row with nothing new that end the search")
    rounds: int = Field(8, ge=1, le=100, description="The most rounds")


def find(number):
    prompt = (
        f"{given.task}\n\nList only what has not been found yet, in these words or any others, and in the language of "
        "this task. An empty list is the right answer when there is no more."
    )
    context = {**shared, "found so far": list(found.values())}
    return agent(prompt, context=context, schema=list[str], tools=given.tools, name=f"finder {number}")


def key_of(item):
    """The same but for case, spacing and a full stop. Other marks count: C, C++ and C# are three things."""
    return " ".join(item.casefold().split()).rstrip(".。")


def fall_short():
    raise StepError(f"the search had not run dry after {given.rounds} rounds: raise `rounds` to go on")


given = read_inputs(Inputs)
shared = {} if given.context is None else {"context": given.context}
found, empty_rounds = {}, 0
for number in range(1, given.rounds + 1):
    phase(f"Round {number}")
    answers = await pipeline(range(1, given.finders + 1), find, return_exceptions=True)
    lists = [answer for answer in answers if not isinstance(answer, StepError)]
    if not lists:
        if not found:
            raise answers[0]
        return {"items": list(found.values()), "dry": False, "rounds": number}
    before = len(found)
    for item in (item for items in lists for item in items if key_of(item)):
        found.setdefault(key_of(item), item.strip())
    empty_rounds = 0 if len(found) > before else empty_rounds + 1
    if empty_rounds >= min(given.patience, given.rounds):
        return {"items": list(found.values()), "dry": True, "rounds": number}
await parallel([fall_short], return_exceptions=True)  # lists the failure, which makes the run partial
return {"items": list(found.values()), "dry": False, "rounds": given.rounds}
