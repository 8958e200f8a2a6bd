"""Recognises the replies in which a small model does none of its task: a copy of its context, or a loop."""

import re
from collections.abc import Sequence
from enum import Enum

from metaflow.models.embedded.framing import FramedMessages

_MARKUP = re.compile(r'<data_* name="')
_TOKEN = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|\w+")
"""A word, or one character of a script that has no spaces."""
_LIST_ITEM = re.compile(r"(?m)^\s*(?:[-*•|#]+|\d+[.)])\s")
_LEAST_PASSAGE = 8
"""In tokens. A shorter value, such as a name, is often in a right answer as it is."""
_PHRASE = 4
"""Texts are compared by their phrases of so many tokens."""
_MOST_OF_A_PASSAGE, _MOST_OF_A_REPLY = 0.8, 0.85
_LOOP_LENGTH, _LOOP_TIMES = 200, 3


class ReplyFault(Enum):
    """What is wrong with a reply, as a person is told it."""

    MARKUP = "the reply copied the tags around its context"
    COPY = "the reply only copied its context"
    LOOP = "the reply kept repeating itself"
    UNCHANGED = "the reply was its context, unchanged"
    """This can be right: a text may need no correction, and a script may ask for two texts to be joined."""


def fault_of(reply: str, asked: FramedMessages) -> ReplyFault | None:
    """Of a finished reply in free text. Loops are left to `is_looping`."""
    if asked.context and _MARKUP.search(reply) and not _MARKUP.search(asked.text):
        return ReplyFault.MARKUP
    passages = [each.text for each in asked.context if len(_TOKEN.findall(each.text)) >= _LEAST_PASSAGE]
    if len(passages) == 1:
        bare = reply.strip().strip('"')
        return ReplyFault.UNCHANGED if passages[0].strip().strip('"') in bare and bare in asked.text else None
    items = len(_LIST_ITEM.findall(reply))
    if not passages or items > sum(len(_LIST_ITEM.findall(each)) for each in passages):
        return None  # to set passages out as a list is to do something with them
    if not _is_all_of(reply, passages, asked.text):
        return None
    has_labels = all(f"{each.label}:" in reply for each in asked.context)
    return ReplyFault.COPY if has_labels or (asked.is_plan_step and not items) else ReplyFault.UNCHANGED


def _is_all_of(reply: str, passages: Sequence[str], prompt: str) -> bool:
    """Whether the reply has every passage, and next to nothing that it was not shown."""
    said, wanted = _phrases(reply), list(map(_phrases, passages))
    everything = set.union(*wanted)
    if any(len(each) >= _MOST_OF_A_PASSAGE * len(everything) for each in wanted):
        return False  # one passage is most of them all, so to choose or to correct it would count as a copy
    has_all = all(len(said & each) >= _MOST_OF_A_PASSAGE * len(each) for each in wanted)
    shown = _phrases(prompt) | _phrases(" ".join(passages))
    return has_all and len(said & shown) >= _MOST_OF_A_REPLY * len(said)


def _phrases(text: str) -> set[tuple[str, ...]]:
    tokens = _TOKEN.findall(text)
    return {tuple(tokens[start : start + _PHRASE]) for start in range(len(tokens) - _PHRASE + 1)}


def is_looping(reply: str, prompt: str) -> bool:
    """It shows before the reply is finished. Left to run, a loop takes minutes."""
    end = reply[-_LOOP_LENGTH:]
    return bool(end) and reply.count(end) >= _LOOP_TIMES and prompt.count(end) < 2


def without_label(reply: str, asked: FramedMessages) -> str:
    """A model that rewrites a text may begin with the line that labelled it. A key of YAML has an indented value."""
    first, _, rest = reply.lstrip().partition("\n")
    if not asked.context or not rest.strip() or rest.startswith((" ", "\t", "- ")):
        return reply
    *others, (label, text) = asked.context
    is_echo = first.rstrip() == f"{label}:" and not text.startswith(first)
    return rest if is_echo and not any(f"\n{each.label}:" in reply for each in others) else reply
