"""The right and duty to load a key, and the one query that loads several."""

import enum
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .._io.background import log
from .._io.commands import Argument, Command
from .._io.runtime import BLOCKING, Runtime, drive, settle, unwrapped
from .._reply import Reply
from ..errors import CodecError, SelfRead, Unavailable
from .controls import Controls

if TYPE_CHECKING:
    from .cache import CacheCore

# Long enough for every waiter to be given a lease of its own.
_PASS = (b"PASS", 1000)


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
        #: For the callers that were merged with this one.
        self.outcome: Future[Reply | Retry] = Future()

    def abort(self, *how: Argument) -> Command | None:
        return None if self.token is None else (b"CACHE.ABORT", self.key, self.token, *how)

    def hand_over(self) -> None:
        settle(self.outcome, Retry.TOGETHER)


RUNNING: ContextVar["Query | None"] = ContextVar("cacheguard query", default=None)


class Query(Controls):
    """Its leases are extended until it ends. Only the first attempt to end it counts."""

    def __init__(self, cache: "CacheCore[Any]", loads: list[Load], ttl_ms: int | None) -> None:
        super().__init__()
        self.loads = {load.key: load for load in loads}
        self.parent = RUNNING.get()
        #: Whether its parent waits for it.
        self.is_awaited = True
        self.has_ended = False
        self._cache = cache
        self._client = cache.client
        self._ttl_ms = ttl_ms
        self._pid = os.getpid()
        self._started = time.monotonic()
        self._extend_later()

    def token_near(self, key: str) -> bytes | None:
        """For PARENT. A permit is shared only on its own node."""
        node_of = self._client.router.topology.node_of
        node = node_of(key)
        for load in self.loads.values():
            if load.token is not None and node_of(load.key) is node:
                return load.token
        return self.parent.token_near(key) if self.parent else None

    def check_is_not_loading(self, cache: "CacheCore[Any]", key: str) -> None:
        if self.has_ended:
            return
        if key in self.loads and cache.client.target == self._client.target:
            raise SelfRead(f"The loader of {key} reads that same key, and would wait for itself")
        if self.parent is not None and self.is_awaited:
            self.parent.check_is_not_loading(cache, key)

    @contextmanager
    def running(self) -> Iterator[None]:
        before = RUNNING.set(self)
        try:
            with super().running():
                yield
        finally:
            RUNNING.reset(before)

    def _extend_later(self) -> None:
        lease_ms = min((load.lease_ms for load in self.loads.values() if load.token), default=3000)
        self._stop_extending = self._client.timers.after(lease_ms / 3000, self._extend)

    def _extend(self) -> None:
        if self.has_ended:
            return
        # Without a limit, a loader that hangs would keep everyone else from loading these keys.
        if time.monotonic() - self._started >= self._cache.options.max_load_ms / 1000:
            for load in self.loads.values():
                load.hand_over()
            return
        self._extend_later()
        commands = [
            (b"CACHE.EXTEND", load.key, load.token, load.lease_ms)
            for load in self.loads.values()
            if load.token
        ]
        self._client.chores.run(lambda: drive(self._send(BLOCKING, commands)))

    async def store(self, io: Runtime, rows: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """Gives the rows as later hits will, and whether the server took them all.

        A row that can't be encoded fails the call, but only once the others are stored.
        """
        results, unencodable = {}, None
        ends: list[tuple[Load, Command | None, Reply | Retry]] = []
        for key, load in self.loads.items():
            results[key] = rows.get(key)
            try:
                if self.is_cacheable(key):
                    data, results[key] = self._cache.round_trip(key, results[key])
                    ends.append((load, self._fill(load, data), Reply.of_row(data)))
                    continue
            except CodecError as error:
                unencodable = unencodable or error
            ends.append((load, load.abort(*_PASS), Retry.ALONE))
        replies = await self._end(io, ends, worked=True)
        if unencodable is not None:
            raise unencodable
        return results, sum(isinstance(reply, int) for reply in replies) == len(ends)

    def _fill(self, load: Load, data: bytes | None) -> Command | None:
        options = self._cache.options
        ttl_ms = self.ttl_of(load.key) or (options.null_ttl_ms if data is None else self._ttl_ms)
        write = options.write(load.key, data, ttl_ms, self.tags_of(load.key))
        if load.token is not None:
            return *write, b"TOKEN", load.token
        # Without a lease nothing shows that the row is still current.
        return write if options.passive and data is not None else None

    def is_failure(self, error: BaseException) -> bool:
        error, judge = unwrapped(error), self._cache.options.is_failure
        # A read that this loader made was refused, which says nothing about this key's query.
        if not isinstance(error, Exception) or isinstance(
            error, Unavailable | SelfRead | CodecError
        ):
            return False
        return judge is None or judge(error)

    async def fail(self, io: Runtime, error: BaseException) -> None:
        if not isinstance(error, Exception):
            self.cancel()
            return
        how: tuple[Argument, ...] = _PASS
        others = Retry.ALONE
        try:
            if self.is_failure(error):
                retry_ms = self._cache.options.retry_ms
                how, others = (b"RETRY", retry_ms) if retry_ms else (), Retry.TOGETHER
        finally:
            ends = [(load, load.abort(*how), others) for load in self.loads.values()]
            await self._end(io, ends, worked=False)

    async def give_up(self, io: Runtime) -> None:
        """Hands the keys to the next waiters."""
        ends = [(load, load.abort(), Retry.TOGETHER) for load in self.loads.values()]
        await self._end(io, ends, worked=True)

    def cancel(self) -> None:
        """Hands the keys to the next waiters, without waiting for anything."""
        if self._claim_end(worked=False):
            self._client.give_back(self.loads.values())

    def _claim_end(self, worked: bool) -> bool:
        # A forked child leaves its parent's leases alone.
        if self.has_ended or self._pid != os.getpid():
            return False
        self.has_ended = True
        self._stop_extending()
        stats = self._cache.stats
        stats.loads += 1
        stats.failed_loads += not worked
        stats.load_seconds += time.monotonic() - self._started
        return True

    async def _end(
        self, io: Runtime, ends: "list[tuple[Load, Command | None, Any]]", worked: bool
    ) -> list[Any]:
        if not self._claim_end(worked):
            return []
        commands = [command for _, command, _ in ends if command is not None]
        try:
            replies = await self._send(io, commands)
        except BaseException:
            # Some may be unsent. With a token they are safe to repeat.
            again = [] if self._cache.options.passive else commands
            self._client.chores.run(lambda: drive(self._send(BLOCKING, again)))
            raise
        finally:
            for load, _, outcome in ends:
                settle(load.outcome, outcome)
        return replies

    async def _send(self, io: Runtime, commands: "list[Any]") -> list[Any]:
        """Only logs a failure: the caller still gets its rows, and a lease ends by itself."""
        replies = await self._client.router.send_all(io, commands)
        for (name, key, *_), reply in zip(commands, replies, strict=True):
            if isinstance(reply, Exception):
                log.warning("%s %s failed: %s", name.decode(), ascii(key)[1:-1], reply)
        return replies
