# Goal: Make a quiz on the water cycle for ten-year-olds, with a teacher checking every question.
class Check(BaseModel):
    problems: list[str] = Field(description="Empty if the question is ready")


async def question_on(topic):
    task = "Write one multiple-choice question on this topic for ten-year-olds, and mark the right answer."
    question = await agent(task, context={"topic": topic}, name="author")
    for _ in range(3):
        check = await agent(
            "Is this question correct, clear and fit for ten-year-olds? List any problems.",
            context={"question": question},
            schema=Check,
            system="You are a strict science teacher.",
            name="teacher",
        )
        if not check.problems:
            return question
        context = {"question": question, "problems": check.problems}
        question = await agent("Mend these problems. Give only the question.", context=context, name="author")
    return f"{question}\n\n(The teacher has not passed this question.)"


phase("Choose the topics")
topics = await agent("List five distinct topics for a quiz on the water cycle.", schema=list[str], name="topics")
phase("Write and check")
questions = await parallel([question_on(topic) for topic in topics])
return "\n\n".join(f"## Question {n}\n\n{text}" for n, text in enumerate(questions, 1))
