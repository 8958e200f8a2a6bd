"""Keeps keys away from the processes that tools start, and out of what tools give back."""

import os
import re

from metaflow.settings import Settings

# An allow-list, since a secret can have any name. A command that needs more is written `env NAME=value COMMAND`.
_PASSED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|TMPDIR|TEMP|TMP|LANG|LANGUAGE|LC_\w+|XDG_\w+|CI|NO_COLOR|DISPLAY"
    r"|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
    r"|VIRTUAL_ENV|PYTHON(PATH|HOME|UTF8|HASHSEED|DONTWRITEBYTECODE)|CONDA_(PREFIX|DEFAULT_ENV)|PYENV_(ROOT|VERSION)"
    r"|(UV|PIP)_(CACHE_DIR|INDEX_URL)|UV_(PYTHON|DEFAULT_INDEX|PROJECT_ENVIRONMENT)|NPM_CONFIG_(REGISTRY|PREFIX|CACHE)"
    r"|NODE_(PATH|ENV|OPTIONS)|NVM_(DIR|BIN)|GO(PATH|ROOT|BIN|CACHE|MODCACHE|FLAGS|PROXY)"
    r"|(CARGO|RUSTUP|JAVA|MAVEN|GRADLE_USER|ANDROID|GEM|PNPM)_HOME|CARGO_TARGET_DIR|RUSTUP_TOOLCHAIN|RUSTFLAGS"
    r"|GEM_PATH|CLASSPATH|DOTNET_ROOT|DOCKER_HOST|CC|CXX|(C|CXX|CPP|LD)FLAGS|(LD|DYLD)_LIBRARY_PATH|PKG_CONFIG_PATH",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"://[^/\s]*@")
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


def child_environment(settings: Settings) -> dict[str, str]:
    keys = Keys(settings)
    return {
        name: value
        for name, value in {**os.environ, **settings.env}.items()
        if _PASSED.fullmatch(name) and not _LOGIN_IN_URL.search(value) and keys.hide(value) == value
    }
