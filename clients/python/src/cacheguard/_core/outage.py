"""Bounds the loads that run while Redis is down: a few at once, and one for each key."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from .._io.runtime import Runtime, settle
from .._reply import NO_LEASE, Reply
from .load import Grant, Load


@dataclass(eq=False)
class _Turn:
    loads: list[Load]
    begun: Future[None] = field(default_factory=Future)


class OutageLoads:
    """Callers share only a load that has yet to begin, so none gets a row older than its call."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._mutex = threading.RLock()
        self._queued: dict[tuple[str, ...], _Turn] = {}
        self._running: set[tuple[str, ...]] = set()

    async def take(
        self, io: Runtime, keys: list[str], deadline: float
    ) -> dict[str, Reply | Grant] | None:
        """The keys are one query. None if its turn didn't come in time."""
        turn = _Turn([Load(key, NO_LEASE) for key in keys])
        own: dict[str, Reply | Grant] = {load.key: Grant(NO_LEASE, load) for load in turn.loads}
        while True:
            with self._mutex:
                first = self._queued.setdefault(tuple(keys), turn)
                self._begin_next()
            if first is turn:
                return own if await self._await_turn(io, tuple(keys), turn, deadline) else None
            shared: dict[str, Reply | Grant] = {}
            for load in first.loads:
                await io.wait(load.outcome, deadline - time.monotonic())
                if not load.outcome.done():
                    return None
                if isinstance(outcome := load.outcome.result(), Reply):
                    shared[load.key] = outcome
            if len(shared) == len(keys):
                return shared

    async def _await_turn(
        self, io: Runtime, keys: tuple[str, ...], turn: _Turn, deadline: float
    ) -> bool:
        has_begun = False
        try:
            await io.wait(turn.begun, deadline - time.monotonic())
            has_begun = turn.begun.done()
        finally:
            if not has_begun:
                with self._mutex:
                    if self._queued.get(keys) is turn:
                        del self._queued[keys]
                for load in turn.loads:
                    load.hand_over()
        return has_begun

    def _begin_next(self) -> None:
        while len(self._running) < self._most:
            keys = next((keys for keys in self._queued if keys not in self._running), None)
            if keys is None:
                return
            self._begin(keys, self._queued.pop(keys))

    def _begin(self, keys: tuple[str, ...], turn: _Turn) -> None:
        def end(_: object) -> None:
            with self._mutex:
                self._running.discard(keys)
                self._begin_next()

        self._running.add(keys)
        turn.loads[0].outcome.add_done_callback(end)
        settle(turn.begun, None)
