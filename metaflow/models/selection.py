"""Which model each tier, each alias and the architect stand for, given the settings and the keys that are set."""

from importlib.util import find_spec
from pathlib import Path

from metaflow.errors import UsageError, how_to_install
from metaflow.models.http.endpoints import custom_openai_url, display_url, env_value
from metaflow.models.types import Model
from metaflow.settings import providers
from metaflow.settings.definitions import TIERS, Settings
from metaflow.settings.providers import DEFAULT_EMBEDDED, SMALLER_EMBEDDED, Provider

ARCHITECT = "architect"
INSTALL_LOCAL = how_to_install("local")
_GIB_FOR_DEFAULT = 11
"""The default embedded model takes about 8 GiB at its first start. A machine of 12 GB reports a little over 11 GiB."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_NEAREST = {
    "small": ("medium", "big", ARCHITECT),
    "medium": ("big", "small", ARCHITECT),
    "big": ("medium", "small", ARCHITECT),
}

Selection = dict[str, tuple[str | Model, str]]
"""For each name, its model and the reason why that one was chosen."""


def has_embedded_engine() -> bool:
    return all(find_spec(package) for package in ("mistralrs", "huggingface_hub", "psutil", "py3langid"))


def total_memory() -> int:
    """In bytes: the machine's, or a container's limit if that is lower."""
    import psutil

    total = psutil.virtual_memory().total
    try:
        return min(total, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):  # there is none, or it is "max"
        return total


def mock_models(names: list[str]) -> Selection:
    return {name: (f"mock/{name}", "--mock") for name in names} | {ARCHITECT: ("mock/big", "--mock")}


def select_models(settings: Settings) -> Selection:
    named: Selection = {}
    for name in (*TIERS, ARCHITECT):
        setting = "model" if name in TIERS and getattr(settings, name) is None else name
        if (value := getattr(settings, setting)) is not None:
            named[name] = (value, f"`{setting}` from {settings.origins.get(setting, 'the settings')}")
    chosen = _defaults(settings, named) | named
    chosen.setdefault(ARCHITECT, ("big", "follows big"))
    chosen |= {alias: (value, "an alias") for alias, value in settings.aliases.items()}
    return {name: (_resolve(name, chosen), chosen[name][1]) for name in (*TIERS, *settings.aliases, ARCHITECT)}


def _defaults(settings: Settings, named: Selection) -> Selection:
    """The models for the tiers that the user did not name."""
    missing = [tier for tier in TIERS if tier not in named]
    if not missing:
        return {}
    # `--architect small` points at a tier, so it cannot be what that tier follows.
    models = {name: value for name, (value, _) in named.items() if value not in TIERS}
    custom = custom_openai_url(settings)
    if custom and not models:
        raise UsageError(
            f"OPENAI_BASE_URL is set ({display_url(custom)}), and no model is named: "
            "pass -m openai/NAME with a name that this server knows"
        )
    if provider := _provider_with_key(settings, [each for each in models.values() if isinstance(each, str)]):
        why = f"{provider.key_variable} is set"
        return {tier: (f"{provider.name}/{provider.tiers[TIERS.index(tier)]}", why) for tier in missing}
    if models:
        nearest = {tier: next(each for each in _NEAREST[tier] if each in models) for tier in missing}
        return {tier: (other, f"follows {other}") for tier, other in nearest.items()}
    if not has_embedded_engine():
        keys = ", ".join(each.key_variable for each in providers.PROVIDERS if each.key_variable)
        raise UsageError(
            f"no model is set up. Either set a provider's key ({keys}) or name a server's model (-m ollama/NAME); "
            f"or {INSTALL_LOCAL} to run a small model on this machine. --mock needs no model"
        )
    if total_memory() < _GIB_FOR_DEFAULT * 2**30:
        why = f"no provider's key is set, and this machine has under {_GIB_FOR_DEFAULT} GiB of memory"
        return dict.fromkeys(missing, (SMALLER_EMBEDDED, why))
    return dict.fromkeys(missing, (DEFAULT_EMBEDDED, "no provider's key is set"))


def _provider_with_key(settings: Settings, named: list[str]) -> Provider | None:
    """A provider whose key is set: one that the user named for another tier, or else the first."""
    redirected = set(settings.providers)  # such a server may not have the provider's default models
    if custom_openai_url(settings):
        redirected.add("openai")
    keyed = [each for each in providers.PROVIDERS if env_value(settings, each.key_variable)]
    used = {settings.aliases.get(model, model).partition("/")[0] for model in named}
    return min((each for each in keyed if each.name not in redirected), key=lambda p: p.name not in used, default=None)


def _resolve(name: str, chosen: Selection) -> str | Model:
    """Follows tiers and aliases from `name` to PROVIDER/NAME or a model object."""
    path = [name]
    while isinstance(value := chosen[path[-1]][0], str) and value in chosen:
        if value in path:
            raise UsageError(f"model names go in a circle ({' -> '.join([*path, value])}): end it with PROVIDER/NAME")
        path.append(value)
    if isinstance(value, str):
        provider, _, model = value.partition("/")
        if not provider or not model.strip() or not value.isprintable():
            aliases = [each for each in chosen if each not in (*TIERS, ARCHITECT)]
            raise UsageError(
                f"{value!r} is not a model name: write PROVIDER/NAME, such as openai/gpt-6-luna or ollama/qwen3"
                + (f", or an alias ({', '.join(aliases)})" if aliases else "")
            )
    return value
