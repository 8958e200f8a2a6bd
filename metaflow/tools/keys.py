"""Keeps keys out of what tools give back."""

import os
import re

from metaflow.settings import Settings

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)
_SHORTEST_KEY = 12
"""Local servers take stand-ins such as `ollama` or `not-needed`, which also occur in honest text."""


class Keys:
    """The values of the keys in force."""

    def __init__(self, settings: Settings) -> None:
        variables = [*os.environ.items(), *settings.env.items()]
        values = {value for name, value in variables if _SECRET_NAME.search(name)}
        values |= {endpoint.api_key for endpoint in settings.providers.values() if endpoint.api_key}
        self._values = sorted((each for each in values if len(each) >= _SHORTEST_KEY), key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, "[key hidden]")
        return text
