"""A Bloom filter of the ids that exist, so that a made-up id costs no query."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent import futures
from contextlib import asynccontextmanager
from queue import Empty, SimpleQueue
from typing import Any

from .._core.gate import GateCore, last_part
from .._io.commands import Argument
from .._io.runtime import ASYNCIO
from .connections import Connections

ListIds = Callable[[], AsyncIterable[Any] | Awaitable[Iterable[Any]]]

_IDS_AHEAD = 10_000
_PAUSE_S = 0.05


class Gate:
    """Give it to a cache as `gate`. Until its filter is built, it passes every id."""

    def __init__(
        self,
        redis: Connections,
        name: str,
        list_ids: ListIds,
        *,
        expected_ids: int,
        id_of: Callable[[str], Argument | None] = last_part,
    ) -> None:
        """One process at a time builds the filter, now and whenever Redis has lost it.

        name: the filter's key.
        list_ids: an async function or generator that gives every id that exists. It runs on the
            event loop on which the gate is made.
        id_of: finds the id in a cache key. By default it is what follows the last colon.
        """
        loop = asyncio.get_running_loop()
        self._core = GateCore(
            redis._client, name, lambda: _listed_on(loop, list_ids), expected_ids, id_of
        )

    def __call__(self, key: str) -> tuple[str, Argument] | None:
        return self._core.gate_of(key)

    async def is_ready(self) -> bool:
        return await self._core.is_ready(ASYNCIO)

    async def add(self, *ids: object) -> None:
        """Raises while Redis is down or takes no writes. Don't commit the rows then."""
        await self._core.add(ASYNCIO, ids)

    @asynccontextmanager
    async def adding(self, *ids: object) -> AsyncIterator[None]:
        """Commit the new rows inside. The second add covers a build that began in between."""
        await self.add(*ids)
        try:
            yield
        finally:
            await self._core.add_or_queue(ASYNCIO, ids)

    def close(self) -> None:
        """Stops keeping it built. Closing the connections does that too."""
        self._core.close()


def _listed_on(loop: asyncio.AbstractEventLoop, list_ids: ListIds) -> Iterator[Any]:
    """Carries the ids to the builder's thread. One task lists them, as a cursor may need."""
    ids: SimpleQueue[Any] = SimpleQueue()

    async def produce() -> Iterable[Any]:
        listing = list_ids()
        if not isinstance(listing, AsyncIterable):
            return await listing
        async for each in listing:
            ids.put(each)
            while ids.qsize() >= _IDS_AHEAD:
                await asyncio.sleep(_PAUSE_S)
        return ()

    if loop.is_closed():
        raise RuntimeError("the event loop on which the gate was made has closed")
    producer = asyncio.run_coroutine_threadsafe(produce(), loop)
    try:
        while not (producer.done() and ids.empty()):
            try:
                yield ids.get_nowait()
            except Empty:
                futures.wait([producer], _PAUSE_S)
                if loop.is_closed():
                    break
        yield from producer.result(timeout=0)
    finally:
        if not loop.is_closed():
            producer.cancel()
