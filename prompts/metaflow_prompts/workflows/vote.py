"""Has a panel of independent judges choose one option. Inputs: question, options (list); optional judges (how many),
context. Result: {"winner" (the option), "tied" (bool: a casting vote decided), "tally": [{"option", "votes"}],
"ballots": [{"option", "reason"}]}.
"""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator


def as_list(value):
    if not isinstance(value, str):
        return value
    if re.match(r'\s*\[\s*["{\]]', value):
        return json.loads(value)
    return [part.strip() for part in re.split("\n" if "\n" in value.strip() else "[,，]", value) if part.strip()]


class Inputs(BaseModel, extra="forbid"):
    question: str = Field(goal or ..., min_length=1, description="What the judges are to decide")
    options: Annotated[list[Any], BeforeValidator(as_list)] = Field(
        min_length=1, description="One to a line, or with commas between"
    )
    judges: int = Field(3, ge=1, le=25, description="The size of the panel")
    context: Any = Field(None, description="Shown to every judge")


async def judge(order, name, model="medium"):
    """`order` holds the places of the options, as this judge is to see them."""
    fields = {"reason": {"type": "string"}, "choice": {"type": "integer", "minimum": 1, "maximum": len(order)}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    prompt = f"{given.question}\n\nGive a short reason, in the language of this question, and the best option's number."
    shown = {f"option {number}": options[place] for number, place in enumerate(order, 1)}
    ballot = await agent(prompt, context={**shared, **shown}, schema=schema, model=model, name=name)
    return order[int(ballot["choice"]) - 1], ballot["reason"]


def order_for(number):
    """Models favour what comes first, so each judge starts from another option."""
    start = number * max(len(options) // given.judges, 1)
    return [(start + step) % len(options) for step in range(len(options))]


given = read_inputs(Inputs)
shared = {} if given.context is None else {"context": given.context}
# An option that is given twice would split its own vote.
options = [option for place, option in enumerate(given.options) if option not in given.options[:place]]
cast = await parallel([judge(order_for(n), f"judge {n + 1}") for n in range(given.judges)], return_exceptions=True)
ballots = [ballot for ballot in cast if not isinstance(ballot, StepError)]
if not ballots:
    raise cast[0]
votes = [sum(chosen == place for chosen, _ in ballots) for place in range(len(options))]
leaders = [place for place, count in enumerate(votes) if count == max(votes)]
winner = leaders[0]
if len(leaders) > 1:
    ballots.append(await judge(leaders, "casting vote", "big"))
    winner = ballots[-1][0]
    votes[winner] += 1
return {
    "winner": options[winner],
    "tied": len(leaders) > 1,
    "tally": [{"option": option, "votes": count} for option, count in zip(options, votes, strict=True)],
    "ballots": [{"option": options[place], "reason": reason} for place, reason in ballots],
}
