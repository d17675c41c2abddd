"""A lock that renews itself, and tells its holder when it is lost."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .connections import REDIS_ERRORS, Connections

log = logging.getLogger(__name__)


class LockBusy(Exception):
    """Someone else held the lock for the whole wait."""


class LockLost(Exception):
    """The lock ended, or may have, before the work did."""


@dataclass(frozen=True)
class Lock:
    # Send it with each write, and have the store refuse one lower than the highest it has seen.
    fence: int
    lost: threading.Event = field(default_factory=threading.Event)


@contextmanager
def hold_lock(
    redis: Connections, key: str, *, ttl_ms: int = 10_000, wait_ms: int = 0
) -> Iterator[Lock]:
    """Holds `key` for the length of a `with` block. Raises LockBusy before it, LockLost after."""
    redis.check_wait(wait_ms)
    owner = uuid.uuid4().hex
    terms = (key, owner, "PX", ttl_ms)
    fence = redis.send_blocking("LOCK.ACQUIRE", *terms, deadline=time.monotonic() + wait_ms / 1000)
    if fence is None:
        raise LockBusy(f"{key} is held by someone else")
    lock, done = Lock(fence), threading.Event()
    held_until = 0.0

    def extend() -> None:
        nonlocal held_until
        sent = time.monotonic()
        if redis.send("LOCK.EXTEND", *terms):
            held_until = sent + ttl_ms / 1000
        elif not done.is_set():
            lock.lost.set()

    def renew() -> None:
        while not done.wait(ttl_ms / 3000) and not lock.lost.is_set():
            try:
                extend()
            except REDIS_ERRORS as error:
                log.warning("Could not renew %s: %s", key, error)

    def watch() -> None:
        # A thread of its own, because a renewal can hang for longer than the lock lasts.
        while not done.wait(held_until - time.monotonic()):
            if time.monotonic() >= held_until:
                lock.lost.set()
                return

    try:
        extend()  # The TTL began at some point in the wait; this gives it a known start.
        if not lock.lost.is_set():
            threading.Thread(target=renew, daemon=True).start()
            threading.Thread(target=watch, daemon=True).start()
            yield lock
    finally:
        done.set()
        if time.monotonic() >= held_until:
            lock.lost.set()
        try:
            if not redis.send("LOCK.RELEASE", key, owner):
                lock.lost.set()
        except REDIS_ERRORS as error:
            log.warning("Could not release %s, which will expire instead: %s", key, error)
    if lock.lost.is_set():
        raise LockLost(f"{key} was lost before the work ended")
