"""What a model costs: the user's own price, or the one in genai-prices' bundled data. Unknown is None, never 0."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from metaflow.models.endpoints import Address
from metaflow.settings.schema import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Bands = list[tuple[int, Price]]
"""Each price with the number of input tokens above which it holds, the highest first."""


class Tariff:
    def __init__(self, name: str, address: Address, own: Mapping[str, Price]) -> None:
        self._model, self._own = name.partition("/")[2], own.get(name)
        self._provider = None if address.custom else address.provider.price_id
        self._bands: Bands = []
        self._minute = 0

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        if (price := self._own or self._listed(input_tokens)) is None:
            return None
        cached = price.input if price.cached_input is None else price.cached_input
        fresh_tokens = input_tokens - cached_tokens
        return (fresh_tokens * price.input + cached_tokens * cached + output_tokens * price.output) / 1e6

    def context_window(self) -> int | None:
        return self._listing.context_window if self._listing else None

    @cached_property
    def _listing(self) -> "ModelInfo | None":
        if self._provider is None:
            return None
        import genai_prices

        try:
            return genai_prices.calc_price(genai_prices.Usage(), self._model, provider_id=self._provider).model
        except LookupError:
            return None

    def _listed(self, input_tokens: int) -> Price | None:
        """The library takes 0.2 ms for a sum, so its rates are read once a minute: some change with the hour."""
        if self._listing is None:
            return None
        if (minute := int(time.time() // 60)) != self._minute:
            self._minute, self._bands = minute, _bands(self._listing)
        return next((price for start, price in self._bands if input_tokens > start), None)


def _bands(listing: "ModelInfo") -> Bands:
    listed = listing.get_prices(datetime.now(UTC))
    read, written, cached = listed.input_mtok, listed.output_mtok, listed.cache_read_mtok
    if read is None or written is None:
        return [] if any(vars(listed).values()) else [(-1, Price(0, 0))]  # priced in other units, or free
    starts = {-1, *(tier.start for rate in (read, written, cached) for tier in getattr(rate, "tiers", ()))}
    return [
        (start, Price(_rate(read, start), _rate(written, start), None if cached is None else _rate(cached, start)))
        for start in sorted(starts, reverse=True)
    ]


def _rate(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))
