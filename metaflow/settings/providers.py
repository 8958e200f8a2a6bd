"""The built-in providers, and how each differs from OpenAI. To add one, add an entry to `PROVIDERS`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Literal

EMBEDDED = "local"
"""The provider name of the models that run on this machine."""
_VETTED_MODELS = "local/HuggingFaceTB/"
DEFAULT_EMBEDDED = "local/HuggingFaceTB/SmolLM3-3B"
SMALLER_EMBEDDED = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""The default on a machine that has too little memory for the other."""


class Quirk(Flag):
    """A way in which a model departs from the usual API. Some are declared here, and the rest detected from errors."""

    NONE = 0
    NO_JSON_SCHEMA = auto()
    NO_JSON_MODE = auto()
    NO_TOOLS = auto()
    NO_TOOL_HISTORY = auto()
    NO_TEMPERATURE = auto()
    NO_SYSTEM = auto()
    NO_STREAM = auto()
    NO_STREAM_OPTIONS = auto()
    ONLY_STREAM = auto()
    NO_REASONING_ECHO = auto()
    NO_REASONING_WITH_TOOLS = auto()
    MAX_COMPLETION_TOKENS = auto()
    RESPONSES_FOR_TOOLS = auto()
    ONLY_RESPONSES = auto()
    NO_RESPONSES = auto()
    MESSAGES = auto()
    """It is called through Anthropic's Messages API, if its server has that."""
    NO_CACHE_MARKS = auto()


SchemaDialect = Literal["openai", "anthropic", "any", "unknown"]
"""Which JSON Schemas a server accepts: OpenAI's strict subset, Anthropic's smaller one, all of them, or not known."""


@dataclass(frozen=True)
class Provider:
    """A service with an OpenAI-compatible API, or with Anthropic's."""

    name: str
    key_variable: str | None = None
    url_variable: str | None = None
    url: str = ""
    """The default base URL. If it has no host, the user must give one, and this is the path that follows it."""
    tiers: tuple[str, ...] = ()
    """The default small, medium and big models. They suit a free key too, unless there is a `free_model`."""
    free_model: str | None = None
    """For an account with no credit, where the defaults need some. Only the user may choose it."""
    price_id: str | None = None
    """Its name in genai-prices."""
    quirks: Quirk = Quirk.NONE
    schema_dialect: SchemaDialect = "unknown"
    header_variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Optional headers, each with the environment variable that holds its value."""

    def is_free(self, model: str) -> bool:
        """Whether `model` costs nothing on any plan. OpenRouter's free models change too often for a price list."""
        return self.free_model is not None and (model == self.free_model or model.endswith(":free"))


# If several keys are set, the first of these providers is used.
PROVIDERS = (
    Provider(
        "openai",
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        url="https://api.openai.com/v1",
        tiers=("gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"),
        price_id="openai",
        quirks=Quirk.MAX_COMPLETION_TOKENS,
        schema_dialect="openai",
        header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
    ),
    Provider(
        "azure",
        key_variable="AZURE_OPENAI_API_KEY",
        url_variable="AZURE_OPENAI_ENDPOINT",
        url="/openai/v1",
        tiers=("gpt-6-luna", "gpt-6.2-sol", "gpt-6.2-astra"),
        price_id="azure",
        quirks=Quirk.MAX_COMPLETION_TOKENS,
        schema_dialect="openai",
    ),
    Provider(
        "anthropic",
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        url="https://api.anthropic.com/v1",
        tiers=("claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5-5"),
        price_id="anthropic",
        quirks=Quirk.MESSAGES | Quirk.NO_JSON_MODE,
        schema_dialect="anthropic",
        header_variables={"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"},
    ),
    Provider(
        "gemini",
        key_variable="GEMINI_API_KEY",
        url_variable="GEMINI_BASE_URL",
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        tiers=("gemini-3.5-flash-lite", "gemini-3.8-flash", "gemini-4-hydrogen"),
        price_id="google",
    ),
    Provider(
        "deepseek",
        key_variable="DEEPSEEK_API_KEY",
        url_variable="DEEPSEEK_BASE_URL",
        url="https://api.deepseek.com",
        tiers=("deepseek-flash", "deepseek-flash", "deepseek-v4-pro"),
        price_id="deepseek",
        quirks=Quirk.NO_JSON_SCHEMA,
    ),
    Provider(
        "dashscope",
        key_variable="DASHSCOPE_API_KEY",
        url_variable="DASHSCOPE_BASE_URL",
        url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        tiers=("qwen3.8-flash", "qwen3.7-plus", "qwen3.8-max"),
    ),
    Provider(
        "openrouter",
        key_variable="OPENROUTER_API_KEY",
        url_variable="OPENROUTER_BASE_URL",
        url="https://openrouter.ai/api/v1",
        tiers=("openai/gpt-6-luna", "anthropic/claude-sonnet-5.5", "anthropic/claude-opus-5.5"),
        free_model="openrouter/free",
        price_id="openrouter",
    ),
    Provider(
        "groq",
        key_variable="GROQ_API_KEY",
        url_variable="GROQ_BASE_URL",
        url="https://api.groq.com/openai/v1",
        # Its Qwen model is a preview, and gives a free key 1,000 output tokens a minute: too few to write a script.
        tiers=("openai/gpt-oss-20b", "openai/gpt-oss-120b", "openai/gpt-oss-120b"),
        price_id="groq",
        quirks=Quirk.NO_REASONING_ECHO,
    ),
    Provider("ollama", url_variable="OLLAMA_HOST", url="http://localhost:11434/v1", schema_dialect="any"),
)


def downloads_unvetted_model(model: str) -> bool:
    """Whether `model` would load weights on this machine from anyone but the default model's publisher."""
    return model.startswith(f"{EMBEDDED}/") and (not model.startswith(_VETTED_MODELS) or ".." in model)
