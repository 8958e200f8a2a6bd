"""A trusted program: one agent with request context, memory, processors, tools, structured output and a stream.

    python examples/study_assistant.py "Why do we have seasons?"

Set METAFLOW_MOCK=1 to try it without a model. `metaflow studio --agents examples/study_assistant.py` chats with it.
"""

import asyncio
import sys

from pydantic import BaseModel, Field

from metaflow import Agent, Request, blocking, events, function_tool, limit_length, redact

NOTES = {
    "seasons": "Earth's axis is tilted by about 23 degrees, so each hemisphere in turn gets more direct light.",
    "tides": "The moon's gravity pulls the oceans into two bulges, and Earth turns beneath them.",
    "photosynthesis": "Plants use light to turn water and carbon dioxide into sugar and oxygen.",
}
flashcards: list[dict[str, str]] = []


@function_tool(read_only=True)
def search_notes(query: str) -> list[str]:
    """Find the course notes on a topic."""
    return [text for topic, text in NOTES.items() if topic.rstrip("s") in query.lower()]


@function_tool
def save_flashcard(question: str, answer: str, request_context: dict) -> str:
    """Add a flashcard to the student's deck."""
    flashcards.append({"student": request_context.get("student", ""), "question": question, "answer": answer})
    return "Saved."


class Lesson(BaseModel):
    explanation: str = Field(max_length=600)
    quiz_question: str = Field(max_length=200)


def instructions(context: dict) -> str:
    level = context.get("level", "beginner")
    return f"You tutor a {level}. Search the notes first, then explain in two sentences. Save a flashcard if asked to."


tutor = Agent(
    "tutor",
    description="Explains a topic from the course notes, and sets a quiz question.",
    system=instructions,
    model=lambda context: "big" if context.get("level") == "graduate" else "medium",
    tools=[search_notes, save_flashcard],
    schema=Lesson,
    max_steps=6,
    input_processors=[limit_length(500), redact(r"\S+@\S+")],
    output_processors=[redact(r"\S+@\S+")],
)


async def approve(request: Request) -> bool:
    if not sys.stdin.isatty():
        return False
    reply = await asyncio.to_thread(input, f"{request.question} {request.details['arguments']!r} [y/N] ")
    return reply.strip().lower() in ("y", "yes")


async def main(question: str) -> None:
    context = {"student": "student-1", "level": "beginner"}
    stream = tutor.stream(question, thread="lessons", resource="student-1", request_context=context, approve=approve)
    async for event in stream.full_stream:
        match event:
            case events.ToolCall():
                print(f"calling {event.name}({event.arguments!r})")
            case events.ToolResult():
                print(f"{event.name} gave {event.error or event.result!r}")
            case events.Finish():
                print(f"finished ({event.finish_reason}): {event.usage.calls} calls, {event.usage.total_tokens} tokens")
    print((await stream).result.model_dump_json(indent=2))


if __name__ == "__main__":
    blocking(main(" ".join(sys.argv[1:]) or "Why do we have seasons?"))
