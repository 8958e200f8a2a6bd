"""Hard limits. A call reserves the most that it can take before it leaves, and settles when it is back."""

import asyncio

from metaflow.engine.recorder import Recorder
from metaflow.errors import LimitError, UsageError
from metaflow.models.types import Model, Request
from metaflow.settings import Settings
from metaflow.usage import Usage

DEFAULT_CAP = 4096
"""Output tokens of a call that names no cap, under a token or cost budget."""
_LEAST_CAP = 64
_ONE_CALL = Usage(calls=1, estimated=True)


def require_price(model: Model) -> None:
    if model.cost(1, 1) is None:
        raise UsageError(
            f"--max-cost cannot be kept, because the price of {model.name} is unknown. Give it under "
            f'[prices."{model.name}"] in your config file, or use --max-total-tokens.'
        )


class Budget:
    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self.max_calls = settings.max_calls
        self._tokens, self._cost = settings.max_total_tokens, settings.max_cost
        self._recorder = recorder
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()

    async def reserve(self, model: Model, request: Request) -> tuple[Usage, bool]:
        """The reservation, and whether the request's cap was cut down to fit. Raises LimitError."""
        if self._tokens is None and self._cost is None:
            return self._hold(_ONE_CALL), False
        if self._cost is not None:
            require_price(model)
        bound, cap = model.input_bound(request), request.max_tokens or model.default_max_tokens or DEFAULT_CAP
        least = request.max_tokens or min(cap, _LEAST_CAP)
        async with self._queue:
            while self._exceeded(self._need(model, bound, cap)) and self._recorder.held.calls:
                self._settled.clear()
                await self._settled.wait()
            room = cap
            while limit := self._exceeded(need := self._need(model, bound, room)):
                if room == least:
                    raise LimitError(
                        f"{limit} leaves no room for the next call, which may take {need.total_tokens:,} tokens."
                    )
                room = max(least, room * 3 // 4)
            request.max_tokens = room
            return self._hold(need), room < cap

    def settle(self, reserved: Usage, spent: Usage) -> None:
        self._recorder.usage += spent
        held = self._recorder.held
        self._recorder.held = held - reserved if held.calls > 1 else Usage()
        self._settled.set()

    def _hold(self, need: Usage) -> Usage:
        if self._recorder.usage.calls + self._recorder.held.calls >= self.max_calls:
            raise LimitError(f"--max-calls {self.max_calls} is spent.")
        self._recorder.held += need
        return need

    @staticmethod
    def _need(model: Model, bound: int, cap: int) -> Usage:
        return Usage(1, 0, bound, cap, 0, model.cost(bound, cap) or 0.0, estimated=True)

    def _exceeded(self, need: Usage) -> str | None:
        total = self._recorder.usage + self._recorder.held + need
        if self._tokens is not None and total.total_tokens > self._tokens:
            return f"--max-total-tokens {self._tokens}"
        if self._cost is None:
            return None
        if total.cost is None:
            raise UsageError("--max-cost cannot be kept: this run has made calls whose price is unknown.")
        return f"--max-cost {self._cost:g}" if total.cost > self._cost else None
