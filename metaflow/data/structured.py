"""JSON, JSON Lines and TOML, as plain JSON data."""

import json
import math
import re
from collections import Counter
from typing import Any

from metaflow.data import limits
from metaflow.data.reading import StrPath, read_text
from metaflow.data.words import shown
from metaflow.display import counted
from metaflow.errors import UsageError

_GAP = re.compile(r"[\s\ufeff\x1e]*")
_HINTS = (
    (("//", "/*", "#"), "JSON has no comments"),
    (("'", "“", "”", "‘"), 'JSON needs straight "double quotes"'),
    (("True", "False", "None"), "JSON spells them true, false and null"),
    (("\\",), "Write a backslash as \\\\"),
)


class _Repeated(Exception):
    """An object has this key twice."""


def read_json(path: StrPath) -> Any:
    return parse_json(unfenced(read_text(path)), str(path), [])


def unfenced(text: str) -> str:
    """Data copied from a chat comes in a Markdown fence. Its lines keep their numbers."""
    opening = re.match(r"(\s*)```\w* *(?=\n)", text)
    if opening and (bare := text.rstrip()).endswith("\n```"):
        return opening[1] + bare[opening.end() : -3]
    return text


def parse_json(text: str, name: str, notes: list[str], *, lines: bool | None = False) -> Any:
    """One value, or with `lines` a list of all the values. None leaves that to the text."""
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    values: list[Any] = []
    at = _skip(text, 0)
    try:
        while at < len(text):
            if values and not lines and (lines is False or not isinstance(values[0], dict | list)):
                raise json.JSONDecodeError("More follows the end of the value", text, at)
            value, end = decoder.raw_decode(text, at)
            values.append(value)
            at = _skip(text, end)
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        place = f"{name}, line {error.lineno}, column {error.colno}"
        raise UsageError(f"{place}: not valid JSON: {problem}. {_hint(text, error.pos)}.") from None
    except _Repeated as error:
        line = text.count("\n", 0, _second_use(text, at, error.args[0])) + 1
        raise repeated_key(f"{name}, line {line}", error.args[0]) from None
    except RecursionError:
        raise too_deep(name) from None
    except ValueError:
        raise UsageError(f"{name} holds a number with thousands of digits. Put it in quotes.") from None
    if not values:
        raise UsageError(f"{name} is empty, and JSON was expected.")
    # An array of records is often saved as .jsonl.
    records = isinstance(values[0], list) and all(isinstance(item, dict) for item in values[0])
    return plain(values if len(values) > 1 or (lines and not records) else values[0], name, notes)


def parse_toml(text: str, name: str, notes: list[str]) -> Any:
    import tomllib

    # tomllib takes quadratic time over a dotted key.
    if re.search(rf"(?m)^[ \t\[]*+(?:[\w-]++\.){{{10 * limits.MAX_DEPTH}}}", text):
        raise too_deep(name)
    try:
        return plain(tomllib.loads(text), name, notes)
    except ValueError as error:
        raise UsageError(f"{name} is not valid TOML: {error}. {syntax_advice(text)}.") from None
    except RecursionError:
        raise too_deep(name) from None


def plain(value: Any, name: str, notes: list[str]) -> Any:
    """`value`, changed in place to hold only what JSON and UTF-8 can carry."""
    changes: Counter[str] = Counter()

    def visit(item: Any, depth: int) -> Any:
        if isinstance(item, str):
            return well_formed(item)
        if isinstance(item, dict | list):
            if depth >= limits.MAX_DEPTH:
                raise too_deep(name)
            if isinstance(item, dict) and not all(map(str.isascii, item)):
                item = {well_formed(key): each for key, each in item.items()}
            for key, each in item.items() if isinstance(item, dict) else enumerate(item):
                item[key] = visit(each, depth + 1)
        elif isinstance(item, float) and not math.isfinite(item):
            changes["NaN" if math.isnan(item) else "infinite number"] += 1
            return None if math.isnan(item) else json.dumps(item)
        return item.isoformat() if hasattr(item, "isoformat") else item

    value = visit(value, 0)
    notes += [f"{counted(n, what)} read as {'null' if what == 'NaN' else 'text'}" for what, n in changes.items()]
    return value


def well_formed(text: str) -> str:
    """Half an emoji, as a program that cuts text leaves it, becomes U+FFFD."""
    if text.isascii() or not re.search("[\ud800-\udfff]", text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def syntax_advice(text: str, otherwise: str = "Correct it, or add #format=text to the path") -> str:
    """Names the faults that an editor does not show."""
    for pattern, advice in ((r"(?m)(^|[:=]) *\xa0", "has a no-break space"), (r"(?m)^ *\t", "is indented with a tab")):
        if found := re.search(pattern, text):
            line = text.count("\n", 0, found.start()) + 1
            return f"Line {line} {advice}: try plain spaces"
    return otherwise


def too_deep(name: str) -> UsageError:
    return UsageError(f"{name} is nested more than the limit of {limits.MAX_DEPTH} levels deep. Flatten it.")


def repeated_key(place: str, key: str) -> UsageError:
    return UsageError(f'{place}: the key "{shown(key)}" is given twice. Remove or rename one.')


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if value is not found[key] and value != found[key]:
                raise _Repeated(key)
    return found


def _second_use(text: str, start: int, key: str) -> int:
    """Where `key` first comes twice in one object. The decoder's hook is given no position."""
    seen: list[bool] = []
    for token in re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]').finditer(text, start):
        if token[0] == "{":
            seen.append(False)
        elif token[0] == "}":
            seen.pop()
        elif token[2] and json.loads(token[1]) == key:
            if seen[-1]:
                return token.start()
            seen[-1] = True
    return start


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _hint(text: str, at: int) -> str:
    if at >= len(text.rstrip()):
        return "It ends too soon"
    if re.match(r",\s*[]}]", text[len(text[:at].rstrip().removesuffix(",")) :]):
        return "Remove the comma before the closing bracket"
    found = text[at : at + 20].partition("\n")[0]
    return next((hint for starts, hint in _HINTS if found.startswith(starts)), f"Correct it at `{shown(found)}`")
