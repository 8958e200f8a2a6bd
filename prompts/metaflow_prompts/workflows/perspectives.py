"""Answers a question from several points of view, independently, and then weighs them. Inputs: question; optional
perspectives (list; otherwise a model picks them), count, context. Result: {"summary", "views": [{"perspective",
"text", "error"}]}.
"""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

LANGUAGE = "Write in the language of the question, unless it names another."


def as_list(value):
    if not isinstance(value, str):
        return value
    if re.match(r'\s*\[\s*["{\]]', value):
        return json.loads(value)
    return [part.strip() for part in re.split("\n" if "\n" in value.strip() else "[,，]", value) if part.strip()]


class Inputs(BaseModel, extra="forbid"):
    question: str = Field(goal or ..., min_length=1, description="What to think about")
    perspectives: Annotated[list[Any], BeforeValidator(as_list)] = Field(
        [], description="One to a line, or with commas between"
    )
    count: int = Field(3, ge=2, le=12, description="How many to pick, if none are given")
    context: Any = Field(None, description="Shown to every agent")


def pick():
    name = {"type": "string", "minLength": 1, "maxLength": 80}
    schema = {"type": "array", "items": name, "minItems": given.count, "maxItems": given.count}
    prompt = f"Name {given.count} kinds of people who would see this question most differently. {LANGUAGE}"
    return agent(prompt, context=shared, schema=schema, name="pick")


def look(perspective):
    prompt = f"Answer the question from this perspective alone. Say what others are likely to miss. {LANGUAGE}"
    return agent(prompt, context={**shared, "perspective": perspective}, name=clip(perspective, 15))


given = read_inputs(Inputs)
shared = {"question": given.question} | ({} if given.context is None else {"context": given.context})
perspectives = given.perspectives or await pick()

phase("Look")
answers = await pipeline(perspectives, look, return_exceptions=True)
if all(isinstance(answer, StepError) for answer in answers):
    raise answers[0]
views = [
    {"perspective": perspective, "text": "", "error": str(answer)}
    if isinstance(answer, StepError)
    else {"perspective": perspective, "text": answer, "error": ""}
    for perspective, answer in zip(perspectives, answers, strict=True)
]

phase("Weigh")
heard = [{"perspective": view["perspective"], "view": view["text"]} for view in views if not view["error"]]
prompt = f"Say where the views agree and where they conflict, and then answer the question. {LANGUAGE}"
return {"summary": await agent(prompt, context={**shared, "views": heard}, model="big", name="weigh"), "views": views}
