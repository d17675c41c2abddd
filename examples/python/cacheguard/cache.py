"""Reads through the cache, so that of all the callers that miss a key, one queries."""

import time
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass

from .connections import Argument, Connections
from .leases import BatchLoader, Leases
from .reads import Gate, Reader, Reply


class Unavailable(Exception):
    """There is no value, and this caller may not query: degrade, or refuse if `denied`."""

    def __init__(self, key: str, reply: Reply) -> None:
        super().__init__(f"{key} is unavailable: {reply.status}")
        self.status = reply.status
        self.fallback = reply.value
        self.retry_ms = reply.ms


@dataclass(frozen=True)
class Cache:
    redis: Connections
    _: KW_ONLY
    ttl_ms: int
    stale_ms: int = 0
    refresh_ms: int = 0
    wait_ms: int = 2_000
    lease_ms: int = 3_000
    max_load_ms: int = 30_000
    retry_ms: int = 1_000
    gate: Gate | None = None

    def __post_init__(self) -> None:
        self.redis.check_wait(self.wait_ms)
        for name in ("ttl_ms", "stale_ms", "refresh_ms", "lease_ms", "max_load_ms", "retry_ms"):
            least = 0 if name in ("stale_ms", "refresh_ms") else 1
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise ValueError(f"{name} must be a whole number, {least} or more")

    def get_or_load(
        self, key: str, loader: Callable[[], bytes | None], *, caller: str | None = None
    ) -> bytes | None:
        """The value, or None if there is no such row. Raises Unavailable, or what `loader` does."""
        outcome = self.get_or_load_many([key], lambda _: {key: loader()}, caller=caller)[key]
        if isinstance(outcome, Unavailable):
            raise outcome
        return outcome

    def get_or_load_many(
        self, keys: Iterable[str], loader: BatchLoader, *, caller: str | None = None
    ) -> dict[str, bytes | Unavailable | None]:
        """Loads all the misses with one call of `loader`, then waits for other callers' loads."""
        keys = list(dict.fromkeys(keys))
        replies = self._use_leases(self._reader(caller).read(keys), loader)
        # Waiting only once our own leases are filled keeps two batches from blocking each other.
        deadline = time.monotonic() + self.wait_ms / 1000
        # `shed` is worth a wait too: with BLOCK, a load held by CONCURRENT queues for a permit.
        pending = [key for key in keys if self.wait_ms and replies[key].status in ("wait", "shed")]
        while pending:
            key, reader = pending.pop(0), self._reader(caller)
            reply = reader.wait(key, deadline)
            answers = {key: reply}
            if isinstance(reply, Reply) and reply.token:
                answers |= reader.read(pending)  # The query that we now owe can fetch these too.
            replies |= self._use_leases(answers, loader)
            pending = [key for key in pending if replies[key].status in ("wait", "shed")]
        return {key: _outcome(key, replies[key]) for key in keys}

    def _reader(self, caller: str | None) -> Reader:
        options: list[Argument] = ["LEASE", self.lease_ms]
        if self.refresh_ms:
            options += ["REFRESH", self.refresh_ms]
        if caller is not None:
            options += ["CALLER", caller]
        return Reader(self.redis, options, self.gate)

    def _use_leases(
        self, answers: dict[str, Reply | Exception], loader: BatchLoader
    ) -> dict[str, Reply]:
        replies = {key: reply for key, reply in answers.items() if isinstance(reply, Reply)}
        granted = {key: r for key, r in replies.items() if r.status in ("lease", "refresh")}
        leases = Leases(
            self.redis,
            {key: reply.token for key, reply in granted.items() if reply.token},
            ("PX", self.ttl_ms, "STALE", self.stale_ms) if self.stale_ms else ("PX", self.ttl_ms),
            self.lease_ms,
            self.max_load_ms,
            self.retry_ms,
        )
        if any(reply.status == "lease" for reply in granted.values()):
            for key, value in leases.load(loader).items():
                replies[key] = replies[key]._replace(value=value)
        elif granted:
            leases.load_in_background(loader)
        for answer in answers.values():
            if isinstance(answer, Exception):
                raise answer
        return replies


def _outcome(key: str, reply: Reply) -> bytes | Unavailable | None:
    if reply.status in ("hit", "stale", "refresh", "lease", "null"):
        return reply.value
    # `wait`, `shed`, `denied`, a `miss` from CACHE.GET, and any status that a later release adds.
    return Unavailable(key, reply)
