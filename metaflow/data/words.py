"""Small pieces of notes and messages."""

from collections.abc import Sequence

from metaflow.display import escaped


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def shown(text: str, length: int = 60) -> str:
    """A user's text, as part of one line."""
    return escaped(clipped(text, length)).replace("\n", "\\n").replace("\t", "\\t")


def listed(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shown(name) for name in names[:most]) + more
