"""The right and duty to load one key."""

import enum
import time
from concurrent.futures import Future
from dataclasses import dataclass

from .._io.commands import Argument, Command
from .._io.runtime import settle
from .._reply import NO_LEASE, Reply

#: Long enough for every waiter to be given a lease of its own.
PASS = (b"PASS", 1000)


class Retry(enum.Enum):
    """What the callers that were merged with a load do if it gives them no row."""

    TOGETHER = enum.auto()
    #: Its result must not be shared.
    ALONE = enum.auto()


class Load:
    def __init__(self, key: str, grant: Reply) -> None:
        self.key = key
        self.token = grant.token
        self.lease_ms = grant.ms
        self.granted_at = time.monotonic()
        #: For the callers that were merged with this one.
        self.outcome: Future[Reply | Retry] = Future()

    def abort(self, *how: Argument) -> Command | None:
        return None if self.token is None else (b"CACHE.ABORT", self.key, self.token, *how)

    def hand_over(self) -> None:
        settle(self.outcome, Retry.TOGETHER)


@dataclass(frozen=True)
class Grant:
    reply: Reply
    load: Load


def without_lease(key: str) -> Grant:
    return Grant(NO_LEASE, Load(key, NO_LEASE))
