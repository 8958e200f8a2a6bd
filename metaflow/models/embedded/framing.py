"""Puts a request's messages into the form in which a small model does best.

This comes after the journal key is made, so the wording here can change freely. It makes three changes:

- Context loses its tags, which a small model copies, and a short instruction moves behind it.
- The fixed wording of plans is replaced, as `rewording.py` says.
- A schema is shown as an outline.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from metaflow import prompt_files
from metaflow.models.embedded.outline import outline
from metaflow.models.embedded.rewording import SUMMARY_INSTRUCTIONS, Rewording
from metaflow.models.wire.emulated_tools import with_instruction
from metaflow_sandbox.language.text import count_tokens
from metaflow_sandbox.language.values import ContextBlock, split_context
from metaflow_sandbox.types import Json

_MOVED_TOKENS = 120
"""A longer instruction stays in front, where the calls of a fan-out share it."""
_POINTS_AHEAD = re.compile(r"\b(?:below|following)\b|[:\uff1a]\s*\Z", re.IGNORECASE)
_AGENT_NAME = re.compile(r".*\d|[A-Z]")
"""Such as agent1 or C. It says nothing of its text, and a model that sees it writes about the agent."""


@dataclass
class FramedMessages:
    """The messages to send, and what a reply to them might copy."""

    messages: list[Json] = field(default_factory=list)
    context: list[ContextBlock] = field(default_factory=list)
    """Of the last user message that has any, with the labels as they are shown."""
    is_plan_step: bool = False

    @property
    def text(self) -> str:
        return "\n\n".join(each.get("content") or "" for each in self.messages)


def frame(messages: Sequence[Json], schema: Json | None) -> FramedMessages:
    """`schema` is given if the reply is constrained by it."""
    rewording = Rewording(messages[0]["content"] if messages[0]["role"] == "system" else "", schema)
    # The examples show the form of a plan's steps.
    answer_form = _wording("schema").format(outline=outline(schema)) if schema and not rewording.asks_for_steps else ""
    has_one_prompt = sum(each["role"] == "user" for each in messages) == 1
    framed = FramedMessages(is_plan_step=rewording.goal is not None)
    for position, message in enumerate(messages):
        text = message.get("content") or ""
        if message["role"] == "system" and position == 0:
            text = rewording.system()
        elif message["role"] == "user":
            first, *rest = split_context(text)
            instruction = rewording.instruction(str(first), sum(isinstance(each, ContextBlock) for each in rest))
            rest = _shown_context(rest, str(first), is_plan_step=framed.is_plan_step)
            framed.context = [each for each in rest if isinstance(each, ContextBlock)] or framed.context
            if has_one_prompt and rest and answer_form:
                instruction, answer_form = f"{instruction}\n{answer_form}", ""
            text = _arranged(instruction, rest, is_free_text=schema is None)
        framed.messages.append(message | {"content": text} if text else message)
    if answer_form:
        framed.messages = with_instruction(framed.messages, answer_form)
    return framed


def _wording(name: str) -> str:
    return str(prompt_files.table("embedded.toml")[name])


def _shown_context(
    parts: Sequence[str | ContextBlock], instruction: str, *, is_plan_step: bool
) -> list[str | ContextBlock]:
    is_summary = any(each in instruction for each in SUMMARY_INSTRUCTIONS)
    shown: list[str | ContextBlock] = []
    for number, part in enumerate(parts, 1):
        if isinstance(part, str):
            shown.append(part)
        elif is_plan_step and _AGENT_NAME.fullmatch(part.label) and not _mentions(instruction, part.label):
            shown.append(ContextBlock(_wording("label").format(number=number), part.text))
        elif is_summary:  # its item holds a block for each file or note, one to a line
            shown.append(ContextBlock(part.label, _joined(split_context(part.text.replace("\n<data", "\n\n<data")))))
        else:
            shown.append(part)
    return shown


def _mentions(text: str, label: str) -> bool:
    return bool(re.search(rf"(?<![A-Za-z\d]){re.escape(label)}(?![A-Za-z\d])", text))


def _arranged(instruction: str, rest: Sequence[str | ContextBlock], *, is_free_text: bool) -> str:
    """A small model that writes freely continues whatever it read last. Under a schema it cannot."""
    if not (rest and is_free_text and instruction and isinstance(rest[-1], ContextBlock)):
        return _joined([instruction, *rest])
    can_move = count_tokens(instruction) <= _MOVED_TOKENS and not _POINTS_AHEAD.search(instruction)
    if can_move and all(isinstance(each, ContextBlock) for each in rest):
        return _joined([*rest, instruction])
    return _joined([instruction, *rest, _wording("reminder")])


def _joined(parts: Sequence[str | ContextBlock]) -> str:
    return "\n\n".join(each if isinstance(each, str) else f"{each.label}:\n{each.text}" for each in parts if each)
