"""Labels each ticket with a category and an urgency.

metaflow exec label_tickets.py -i tickets=@tickets.csv -o labelled.csv
"""


class Label(BaseModel):
    category: Literal["billing", "outage", "account", "feature", "other"]
    urgency: Literal["low", "medium", "high"]


def label(ticket):
    return agent("Label this support ticket.", context={"ticket": ticket}, schema=Label, model="small", name="label")


labels = await pipeline(inputs["tickets"], label, return_exceptions=True)
return [
    {**ticket, "category": "", "urgency": "", "error": str(answer)}
    if isinstance(answer, StepError)
    else {**ticket, **answer.model_dump(), "error": ""}
    for ticket, answer in zip(inputs["tickets"], labels, strict=True)
]
