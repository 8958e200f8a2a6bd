# Goal: Check each expense claim against our policy.
# Inputs: claims (a table), policy (text). The result is saved as a table.
class Ruling(BaseModel):
    verdict: Literal["allowed", "refused", "unclear"]
    reason: str = Field(description="One sentence that cites the policy")


def check(claim):
    context = {"policy": inputs["policy"], "claim": claim}
    return agent(
        "Does the policy allow this expense claim?", context=context, schema=Ruling, model="small", name="check"
    )


rulings = await pipeline(inputs["claims"], check, return_exceptions=True)
rows = []
for claim, ruling in zip(inputs["claims"], rulings, strict=True):
    if isinstance(ruling, StepError):
        rows.append({**claim, "verdict": "", "reason": "", "error": str(ruling)})
    else:
        rows.append({**claim, **ruling.model_dump(), "error": ""})
return rows
