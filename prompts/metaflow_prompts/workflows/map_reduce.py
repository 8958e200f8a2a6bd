"""Gives one answer about more than a call can hold: takes notes on every item, and merges them in stages. Inputs:
items (a list, or one long text), task; optional each (what to note about one item), batch (items per call), context.
Result: text, which ends by naming anything that could not be read.
"""

import json
from typing import Any


class Inputs(BaseModel, extra="forbid"):
    items: list[Any] | str = Field(description="Rows, files, or one long text")
    task: str = Field(goal or ..., min_length=1, description="What the one result is to be")
    each: str = Field("", description="What to note about one item; by default, whatever the task needs")
    batch: int = Field(1, ge=1, le=1000, description="Items in one call")
    context: Any = Field(None, description="Shown to every agent")
    piece_tokens: int = Field(3000, ge=200, description="The most of the material that one call is shown")


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def labelled():
    if isinstance(given.items, str):
        return [("text", given.items)]
    found = []
    for number, batch in enumerate(batched(given.items, given.batch)):
        first, item = number * given.batch + 1, batch[0]
        if len(batch) > 1:
            found.append((f"items {first} to {first + len(batch) - 1}", "\n".join(map(as_text, batch))))
        elif isinstance(item, dict) and item.keys() == {"path", "text"}:
            found.append((str(item["path"]), as_text(item["text"])))
        else:
            found.append((f"item {first}", as_text(item)))
    return found


def in_pieces(label, text):
    parts = chunks(text, given.piece_tokens)
    return [(label if len(parts) == 1 else f"{label}, part {n}", part) for n, part in enumerate(parts, 1)]


def take_notes(piece):
    label, text = piece
    task = (
        given.each or "Take short notes on this part of the material. Keep every fact and figure that the task needs."
    )
    return agent(task, context={"task": given.task, **shared, label: text}, model="small", name=label)


def packed(notes):
    """Groups that fit a call. Each but the last has two notes at least, so every stage leaves fewer."""
    groups, size = [], 0
    for note in notes:
        tokens = len(note.encode(errors="replace")) // 3
        if not groups or (len(groups[-1]) > 1 and size + tokens > given.piece_tokens):
            groups.append([])
            size = 0
        groups[-1].append(note)
        size += tokens
    return groups


def merge(notes):
    if len(notes) == 1:
        return notes[0]
    prompt = "Merge these notes into shorter ones. Keep what the task needs, with its sources, and add up any counts."
    return agent(prompt, context={"task": given.task, **shared, "notes": "\n\n".join(notes)}, name="merge")


given = read_inputs(Inputs)
shared = {} if given.context is None else {"context": given.context}
pieces = [piece for label, text in labelled() for piece in in_pieces(label, text)]
if not pieces:
    return "There was nothing to read."

phase("Map")
answers = list(zip(pieces, await pipeline(pieces, take_notes, return_exceptions=True), strict=True))
notes = [f"{label}: {answer}" for (label, _), answer in answers if not isinstance(answer, StepError)]
unread = [label for (label, _), answer in answers if isinstance(answer, StepError)]
if not notes:
    raise answers[0][1]

phase("Reduce")
while len(groups := packed(notes)) > 1:
    notes = await pipeline(groups, merge)
prompt = f"{given.task}\n\nGo by the notes. Write in the language of this task, unless it names another."
result = await agent(prompt, context={**shared, "notes": "\n\n".join(notes)}, model="big", name="reduce")
return result + (f"\n\nNot read, because a step failed: {'; '.join(unread)}" if unread else "")
