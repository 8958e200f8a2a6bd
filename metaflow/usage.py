"""What was spent."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    """Model calls and what they took. Answers taken from the journal count under `reused` alone."""

    calls: int = 0
    reused: int = 0
    input_tokens: int = 0
    """Cached tokens included."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = 0.0
    """US dollars, or None once any call had no known price."""
    estimated: bool = False
    """Some of the tokens were estimated, because a server reported none or a call was cut short."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.reused + other.reused,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.estimated or other.estimated,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls - other.calls,
            self.reused - other.reused,
            self.input_tokens - other.input_tokens,
            self.output_tokens - other.output_tokens,
            self.cached_tokens - other.cached_tokens,
            None if self.cost is None or other.cost is None else self.cost - other.cost,
            self.estimated,
        )

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def to_json(self) -> dict[str, int | float | None]:
        return {name: getattr(self, name) for name in self.__slots__}
