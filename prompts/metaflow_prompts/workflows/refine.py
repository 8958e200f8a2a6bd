"""Writes, reviews and rewrites until the review passes. Inputs: task; optional criteria, draft (to start from), rounds,
context. Result: {"text", "passed" (bool), "rounds", "problems" (list of what is still wrong)}.
"""

from typing import Any


class Inputs(BaseModel, extra="forbid"):
    task: str = Field(goal or ..., min_length=1, description="What to write")
    criteria: str = Field("It does all that the task asks, correctly and clearly.", description="What it must meet")
    draft: str = Field("", description="A first draft, if there is one")
    rounds: int = Field(3, ge=1, le=20, description="The most reviews")
    context: Any = Field(None, description="Shown to the writer and the reviewer")


class Review(BaseModel):
    problems: list[str] = Field(description="Where the draft misses the criteria. Empty if it passes.")


def write(prompt, **context):
    prompt = f"{prompt}\n\nGive only the text, in the language of the task unless it names another."
    return agent(prompt, context={**brief, **context}, name="writer")


def fall_short():
    raise StepError(f"the text had not passed its review after {given.rounds} rounds")


given = read_inputs(Inputs)
brief = {"task": given.task, "criteria": given.criteria} | ({} if given.context is None else {"context": given.context})
text = given.draft or await write("Do the task.")
for number in range(1, given.rounds + 1):
    phase(f"Round {number}")
    prompt = "Review the draft against the task and the criteria. List only real problems, each with what to change."
    try:
        review = await agent(prompt, context={**brief, "draft": text}, schema=Review, model="big", name="reviewer")
        problems = [problem for problem in review.problems if problem.strip()]
        # The last review is not followed by a rewrite: what is returned is what was reviewed.
        if problems and number < given.rounds:
            text = await write("Rewrite the draft so that it has none of the problems.", draft=text, problems=problems)
    except StepError as error:
        return {"text": text, "passed": False, "rounds": number, "problems": [f"Stopped early: {error}"]}
    if not problems:
        return {"text": text, "passed": True, "rounds": number, "problems": []}
await parallel([fall_short], return_exceptions=True)  # lists the failure, which makes the run partial
return {"text": text, "passed": False, "rounds": given.rounds, "problems": problems}
