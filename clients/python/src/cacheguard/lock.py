"""A lock that renews itself, and tells its holder when it is lost."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ._core.checks import check_whole
from ._core.lock import Hold
from ._io.runtime import BLOCKING, drive
from .connections import Connections
from .errors import LockBusy, LockLost

__all__ = ["Lock", "LockBusy", "LockLost", "hold_lock"]


@dataclass(frozen=True)
class Lock:
    #: Send it with each write, and have the store refuse one lower than the highest it has seen.
    fence: int
    lost: threading.Event = field(default_factory=threading.Event)


@contextmanager
def hold_lock(
    redis: Connections, key: str, *, ttl_ms: int = 10_000, wait_ms: int = 0, reentrant: bool = False
) -> Iterator[Lock]:
    """Holds `key` for the length of a `with` block. Raises LockBusy before it, LockLost after.

    With `reentrant`, a thread that holds the lock already goes straight in.
    """
    check_whole(0, wait_ms=wait_ms)
    held, holder = redis._client.held, (key, BLOCKING.identity())
    if reentrant and holder in held:
        hold, lock = held[holder]
        hold.check_is_held()
        yield lock
        return
    lost = threading.Event()
    hold = Hold(redis._client, key, ttl_ms, lost.set)
    lock = Lock(drive(hold.acquire(BLOCKING, wait_ms)), lost)
    held[holder] = hold, lock
    try:
        yield lock
    finally:
        held.pop(holder, None)
        drive(hold.release(BLOCKING))
    hold.check_is_held()
