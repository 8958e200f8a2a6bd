"""Recognises the replies in which a small model does none of its task: a copy of its context, or a loop."""

import re
from collections.abc import Sequence
from enum import Enum

from metaflow_sandbox.language.values import ContextBlock

_MARKUP = re.compile(r"</data_*>|<data_* name=")
_TOKEN = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|\w+")
"""A word, or one character of a script that has no spaces."""
_LIST_ITEM = re.compile(r"(?m)^\s*(?:[-*•|#]+|\d+[.)])\s")
_RUN, _LEAST_PASSAGE = 4, 8
_MOST_OF_A_PASSAGE, _MOST_OF_A_REPLY = 0.8, 0.85
_LOOP_LENGTH, _LOOP_TIMES = 200, 3


class ReplyFault(Enum):
    """What is wrong with a reply, as a person is told it."""

    MARKUP = "the reply copied the tags around its context"
    COPY = "the reply only copied its context"
    LOOP = "the reply kept repeating itself"
    UNCHANGED = "the reply was its context, unchanged"
    """Unlike the others, this can be right: a text may need no correction."""


def fault_of(reply: str, prompt: str, context: Sequence[ContextBlock]) -> ReplyFault | None:
    """`prompt` is all the text that the model was shown."""
    if fault := early_fault_of(reply, prompt):
        return fault
    texts = [each.text for each in context if len(_tokens(each.text)) >= _LEAST_PASSAGE]
    if len(texts) == 1:
        return ReplyFault.UNCHANGED if reply.split() == texts[0].split() else None
    passages = list(map(_tokens, texts))
    if not passages or len(_LIST_ITEM.findall(reply)) > sum(len(_LIST_ITEM.findall(each.text)) for each in context):
        return None  # to set passages out as a list is to do something with them
    runs, wanted = _runs(_tokens(reply)), [_runs(each) for each in passages]
    if len(set.union(*wanted)) * _MOST_OF_A_PASSAGE <= max(map(len, wanted)):
        return None  # they say much the same, so to choose one is to repeat them all
    shown = _runs(_tokens(prompt)) | _runs([token for each in passages for token in each])
    has_all = all(len(runs & each) >= _MOST_OF_A_PASSAGE * len(each) for each in wanted)
    return ReplyFault.COPY if has_all and len(runs & shown) >= _MOST_OF_A_REPLY * len(runs) else None


def early_fault_of(reply: str, prompt: str) -> ReplyFault | None:
    """The faults that show before a reply is finished. Left to run, such a reply takes minutes."""
    if _MARKUP.search(reply) and not _MARKUP.search(prompt):
        return ReplyFault.MARKUP
    end = reply[-_LOOP_LENGTH:]
    return ReplyFault.LOOP if reply.count(end) >= _LOOP_TIMES and prompt.count(end) < 2 and end else None


def without_label(reply: str, context: Sequence[ContextBlock]) -> str:
    """A model that rewrites a text may begin with the line that labelled it."""
    first, _, rest = reply.lstrip().partition("\n")
    is_label = any(first.rstrip() == f"{each.label}:" for each in context)
    return rest if is_label and rest.strip() and not any(each.text.startswith(first) for each in context) else reply


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _runs(tokens: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(tokens[start : start + _RUN]) for start in range(len(tokens) - _RUN + 1)}
