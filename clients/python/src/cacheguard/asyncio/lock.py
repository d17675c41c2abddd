"""A lock that renews itself, and tells its holder when it is lost."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from .._core.checks import check_whole
from .._core.lock import Hold
from .._io.runtime import ASYNCIO
from .connections import Connections


@dataclass(frozen=True)
class Lock:
    #: Send it with each write, and have the store refuse one lower than the highest it has seen.
    fence: int
    lost: asyncio.Event = field(default_factory=asyncio.Event)


@asynccontextmanager
async def hold_lock(
    redis: Connections, key: str, *, ttl_ms: int = 10_000, wait_ms: int = 0, reentrant: bool = False
) -> AsyncIterator[Lock]:
    """Holds `key` for the length of an `async with`. Raises LockBusy before it, LockLost after.

    With `reentrant`, a task that holds the lock already goes straight in.
    """
    check_whole(0, wait_ms=wait_ms)
    held, holder = redis._client.held, (key, ASYNCIO.identity())
    if reentrant and holder in held:
        hold, lock = held[holder]
        hold.check_is_held()
        yield lock
        return
    lost, loop = asyncio.Event(), asyncio.get_running_loop()

    def tell() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lost.set)

    hold = Hold(redis._client, key, ttl_ms, tell)
    lock = Lock(await hold.acquire(ASYNCIO, wait_ms), lost)
    held[holder] = hold, lock
    try:
        yield lock
    finally:
        held.pop(holder, None)
        await hold.release(ASYNCIO)
    hold.check_is_held()
