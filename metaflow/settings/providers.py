"""The providers that need no set-up but a key, and how each differs from OpenAI. Cheap to import."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal


class Quirk(Flag):
    """A way in which a model must be spoken to. Some are known ahead, and the rest are learnt from its refusals."""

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


Schemas = Literal["openai", "anthropic", "any", "unknown"]
"""Which JSON Schemas a server takes: OpenAI's strict subset, Anthropic's smaller one, any at all, or who knows."""


@dataclass(frozen=True)
class Provider:
    name: str
    key_variable: str | None = None
    url_variable: str | None = None
    url: str = ""
    """Without a host, it is only the path that follows the user's own."""
    tiers: tuple[str, ...] = ()
    """Small, medium and big."""
    price_id: str | None = None
    """Its name in genai-prices."""
    quirks: Quirk = Quirk.NONE
    schemas: Schemas = "unknown"


_GPT = ("gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra")

# With several keys set, the first of these wins.
PROVIDERS = (
    Provider(
        "openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1",
        _GPT, "openai", Quirk.MAX_COMPLETION_TOKENS, "openai",
    ),
    Provider(
        "azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "/openai/v1",
        _GPT, "azure", Quirk.MAX_COMPLETION_TOKENS, "openai",
    ),
    Provider(
        "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1",
        ("claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5-5"), "anthropic", Quirk.NO_JSON_MODE, "anthropic",
    ),
    Provider(
        "gemini", "GEMINI_API_KEY", "GEMINI_BASE_URL", "https://generativelanguage.googleapis.com/v1beta/openai",
        ("gemini-3.5-flash-lite", "gemini-3.8-flash", "gemini-4-argon"), "google",
    ),
    Provider(
        "deepseek", "DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL", "https://api.deepseek.com",
        ("deepseek-flash", "deepseek-flash", "deepseek-v4-pro"), "deepseek", Quirk.NO_JSON_SCHEMA,
    ),
    Provider(
        "dashscope", "DASHSCOPE_API_KEY", "DASHSCOPE_BASE_URL",
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", ("qwen-flash", "qwen-plus", "qwen-max"),
    ),
    Provider(
        "openrouter", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1",
        ("openai/gpt-6-luna", "anthropic/claude-sonnet-5.5", "anthropic/claude-opus-5.5"), "openrouter",
    ),
    Provider(
        "groq", "GROQ_API_KEY", "GROQ_BASE_URL", "https://api.groq.com/openai/v1",
        ("openai/gpt-oss-20b", "openai/gpt-oss-120b", "qwen/qwen3.8-27b"), "groq", Quirk.NO_REASONING_ECHO,
    ),
    Provider("ollama", None, "OLLAMA_HOST", "http://localhost:11434/v1", schemas="any"),
)  # fmt: skip

EMBEDDED = "local"
DEFAULT_EMBEDDED = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct"
