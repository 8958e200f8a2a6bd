"""A researcher, a writer and a reviewer, each with typed input and output.

metaflow exec writing_team.py --input '{"topic": "tidal power", "audience": "town councillors"}'
"""


class Request(BaseModel):
    topic: str
    audience: str


class Research(BaseModel):
    facts: list[str] = Field(min_length=1)
    angle: str = Field(min_length=10)


class Draft(BaseModel):
    title: str
    body: str = Field(min_length=100)


class Review(BaseModel):
    ok: bool
    notes: str


researcher = Agent(
    "Researcher",
    role="find the facts that matter to an audience, and an angle that will hold it",
    input=Request,
    schema=Research,
)
writer = Agent("Writer", role="write short, clear articles from the facts given and no others", schema=Draft)
reviewer = Agent("Reviewer", role="check that a draft is clear and suits its audience", schema=Review, model="small")

request = read_inputs(Request)
research = await researcher("Research the topic.", context=request)
# Each agent sees its context and nothing else: the reviewer never sees the research.
draft = await writer(
    f"Write an article on {request.topic}.",
    context={"audience": request.audience, "angle": research.angle, "facts": clip(research.facts, 1000)},
)
review = await reviewer("Review the draft.", context={"audience": request.audience, "draft": draft})
return {"research": research, "draft": draft, "review": review}
