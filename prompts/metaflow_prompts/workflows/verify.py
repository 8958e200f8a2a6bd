"""Has independent sceptics try to refute each claim. Inputs: claims (list; a claim may be a dict that holds its own
evidence); optional context (evidence for all), sceptics (how many for each). Result: a list with a row for each claim,
in order: {"claim", "verdict": "supported", "refuted", "unsure" or "failed", "supported", "refuted" (the votes),
"reasons" (list), "error"}.
"""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

ANGLES = (
    "Look for a fact, or a part of the evidence, that contradicts it.",
    "Check that it really follows, and claims no more than is shown.",
    "Check its details one by one: names, numbers, dates and conditions.",
)


def as_list(value):
    if not isinstance(value, str):
        return value
    return json.loads(value) if re.match(r'\s*\[\s*["{\]]', value) else re.findall(r"\S(?:.*\S)?", value)


class Inputs(BaseModel, extra="forbid"):
    claims: Annotated[list[Any], BeforeValidator(as_list)] = Field(description="Rows, or one claim to a line")
    context: Any = Field(None, description="The evidence to judge by")
    sceptics: int = Field(3, ge=1, le=15, description="How many try each claim")


class Opinion(BaseModel):
    reason: str = Field(description="One or two sentences, in the language of the claim")
    verdict: Literal["supported", "refuted", "unsure"]


def doubt(claim, number):
    prompt = (
        f"Try to refute the claim. {ANGLES[number % len(ANGLES)]} Where evidence is given, go by that alone. "
        'Say "supported" only if the claim stands, and "unsure" if you cannot tell.'
    )
    return agent(prompt, context={**shared, "claim": claim}, schema=Opinion, name=f"sceptic {number + 1}")


async def examine(claim):
    answers = await parallel([doubt(claim, number) for number in range(given.sceptics)], return_exceptions=True)
    opinions = [answer for answer in answers if not isinstance(answer, StepError)]
    votes = {side: sum(opinion.verdict == side for opinion in opinions) for side in ("supported", "refuted")}
    # A majority of the whole panel: a sceptic that failed is not one that agreed.
    decided = [side for side, count in votes.items() if 2 * count > given.sceptics]
    return {
        "claim": claim,
        "verdict": decided[0] if decided else "unsure" if opinions else "failed",
        **votes,
        "reasons": [f"{opinion.verdict}: {opinion.reason}" for opinion in opinions],
        "error": "; ".join(str(answer) for answer in answers if isinstance(answer, StepError)),
    }


given = read_inputs(Inputs)
shared = {} if given.context is None else {"evidence": given.context}
return await pipeline(given.claims, examine)
