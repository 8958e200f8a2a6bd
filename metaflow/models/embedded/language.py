"""Names the language of a goal. A small model writes in a language that is named, but not in "the goal's language"."""

import re
from functools import cache, lru_cache
from typing import Any

_NAMES = {
    "ar": "Arabic", "cs": "Czech", "da": "Danish", "de": "German", "el": "Greek", "en": "English", "es": "Spanish",
    "fa": "Persian", "fi": "Finnish", "fr": "French", "he": "Hebrew", "hi": "Hindi", "hu": "Hungarian",
    "id": "Indonesian", "it": "Italian", "ja": "Japanese", "ko": "Korean", "nl": "Dutch", "pl": "Polish",
    "pt": "Portuguese", "ro": "Romanian", "ru": "Russian", "sv": "Swedish", "th": "Thai", "tr": "Turkish",
    "uk": "Ukrainian", "vi": "Vietnamese", "wuu": "Chinese", "yue": "Chinese", "zh": "Chinese",
}  # fmt: skip
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*'(?!\w))|`[^`]*`|“[^”]*”|«[^»]*»|「[^」]*」""")
_LATER_WORD = re.compile(r" ([^\W\d]+)(?= |[,.;:?!]|\Z)")
_ENGLISH_WORD = re.compile(rb"\b(?:the|and|for|with|from|into|about|then|what|how)\b", re.IGNORECASE)
_LEAST_BYTES, _MOST_CHARACTERS = 25, 2000
_LEAST_LEAD = 4
"""How many times as likely as any other of `_NAMES` the language must be. Its dialects are always close behind it."""


@lru_cache(maxsize=64)
def language_of(goal: str) -> str | None:
    """None if the goal is too short to tell. Quotations and names are left out, since they are often foreign."""
    unquoted = _QUOTED.sub("", goal[:_MOST_CHARACTERS])
    text = _LATER_WORD.sub(lambda word: "" if word[1].istitle() else word[0], unquoted).strip().encode(errors="replace")
    if len(text) < _LEAST_BYTES:
        return None
    (name, chance), *others = [(_NAMES.get(code), chance) for code, chance in _identifier().rank(text)]
    rival = max(each for other, each in others if other not in (name, None))
    if name != "English" and _ENGLISH_WORD.search(text) and len(text) < 1.5 * len(text.decode()):
        return None  # in Latin letters, a few foreign words can outweigh the English sentence around them
    return name if chance >= _LEAST_LEAD * rival else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
