"""Runs as OpenTelemetry spans. Until an OTLP endpoint is set, nothing more is imported and nothing listens."""

import logging
from collections.abc import Callable, Mapping, Sequence

from metaflow.errors import UsageError
from metaflow.events import Event, Notice, RunStart

Listener = Callable[[Event], object]

_INSTALL = "Install the `otel` extra: uv tool install 'metaflow-agents[otel]'."


def wanted(env: Mapping[str, str]) -> bool:
    return (
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" in env or "OTEL_EXPORTER_OTLP_ENDPOINT" in env)
        and env.get("OTEL_SDK_DISABLED", "").strip().lower() != "true"
        and "otlp" in env.get("OTEL_TRACES_EXPORTER", "otlp").lower()
    )


def listener(env: Mapping[str, str], name: str, hide: Callable[[str], str], others: Sequence[Listener]) -> Listener:
    """Exports one run. If it cannot, the run goes on, and `others` are told why. `hide` takes keys out of text."""
    try:
        from metaflow.tracing.export import tracer_for
        from metaflow.tracing.spans import Spans

        return Spans(tracer_for(env), env, name, hide).hear
    except ImportError:
        problem = f"An OTLP endpoint is set, but no traces are sent. {_INSTALL}"
    except (UsageError, ValueError) as error:
        problem = hide(f"No traces are sent: {error}")

    def tell(event: Event) -> None:
        if isinstance(event, RunStart):
            for each in others:
                each(Notice(problem))
            if not others:
                logging.getLogger("metaflow").warning(problem)

    return tell


def flush() -> None:
    """Send what is waiting now. Otherwise that happens every few seconds, and when the process exits."""
    from metaflow.tracing.export import PROVIDERS

    for provider in list(PROVIDERS.values()):
        provider.force_flush()
