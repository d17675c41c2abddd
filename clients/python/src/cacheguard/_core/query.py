"""The one query that ends several loads."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._io.background import log
from .._io.commands import Argument, Command
from .._io.runtime import BLOCKING, Runtime, drive, settle, unwrapped
from .._reply import Reply
from ..errors import CacheguardError, CodecError, SelfRead
from .client import Client
from .controls import Controls
from .load import PASS, Load, Retry
from .options import Options
from .scope import current_scope
from .stats import Stats
from .unit import UnitOfWork, current_unit

_BACK_OFF_MS = 1_000
# How long others wait for a row that is to be stored at a commit.
_GRACE_S = 0.25

RUNNING: ContextVar["Query | None"] = ContextVar("cacheguard query", default=None)


class _Fill(NamedTuple):
    load: Load
    #: Without its token.
    write: Command
    row: Reply
    ttl_ms: int | None


class Query(Controls):
    """Its leases are extended until it ends. Only the first attempt to end it counts."""

    def __init__(
        self,
        client: Client,
        options: Options[Any],
        stats: Stats,
        loads: list[Load],
        ttl_ms: int | None,
    ) -> None:
        super().__init__()
        self.loads = {load.key: load for load in loads}
        self.parent = RUNNING.get()
        #: Whether its parent waits for it.
        self.is_awaited = True
        self.has_ended = False
        #: False if its loader is known to have read no row. Its result has no age, and isn't held.
        self.has_read = True
        self._client = client
        self._options = options
        self._stats = stats
        self._ttl_ms = ttl_ms
        self._pid = os.getpid()
        self._started = time.monotonic()
        self._fills_taken = 0
        self._held: list[_Fill] = []
        self._scope = current_scope()
        self._unit = unit = current_unit()
        if unit is not None:
            self._writes, self._doubts = unit.writes, unit.doubts
            for key in self.loads:
                unit.note_lease(client, key)
        self._extend_later()

    def token_near(self, key: str) -> bytes | None:
        """For PARENT. A permit is shared only on its own node."""
        node_of = self._client.router.topology.node_of
        node = node_of(key)
        for load in self.loads.values():
            if load.token is not None and node_of(load.key) is node:
                return load.token
        return self.parent.token_near(key) if self.parent else None

    def is_loading(self, client: Client, key: str) -> bool:
        if self.has_ended:
            return False
        if key in self.loads and client.place == self._client.place:
            return True
        return self.parent is not None and self.is_awaited and self.parent.is_loading(client, key)

    def check_is_not_loading(self, client: Client, key: str) -> None:
        if self.is_loading(client, key):
            raise SelfRead(f"The loader of {key} reads that same key, and would wait for itself")

    def note_read(self) -> None:
        self.has_read = True
        if self.parent is not None:
            self.parent.note_read()

    def note_own_write(self, unit: UnitOfWork) -> None:
        """After `unit.note_write()`. A loader that makes its row knows what it has written."""
        if unit is self._unit and self._writes == unit.writes - 1:
            self._writes = unit.writes
        if self.parent is not None:
            self.parent.note_own_write(unit)

    def distrust(self) -> None:
        """A part of its result may be old, and so may the results that it is part of."""
        self.control.do_not_cache()
        if self.parent is not None and self.is_awaited:
            self.parent.distrust()

    @contextmanager
    def running(self) -> Iterator[None]:
        before = RUNNING.set(self)
        try:
            with super().running():
                yield
        finally:
            RUNNING.reset(before)

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() - self._started >= self._options.max_load_ms / 1000

    def _extend_later(self) -> None:
        lease_ms = min((load.lease_ms for load in self.loads.values() if load.token), default=3000)
        self._stop_timer = self._client.timers.after(lease_ms / 3000, self._extend)

    def _extend(self) -> None:
        if self.has_ended:
            return
        # Without a limit, a loader that hangs would keep its keys and its permit for ever.
        if self._is_overdue:
            for load in self.loads.values():
                load.hand_over()
            return
        self._extend_later()
        leased = [load for load in self.loads.values() if load.token]
        self._send_later([(b"CACHE.EXTEND", it.key, it.token, it.lease_ms) for it in leased])

    async def store(self, io: Runtime, rows: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """Gives the rows as later hits will, and whether the server took them all.

        A row that can't be encoded fails the call, but only once the others are stored.
        """
        results = {key: rows.get(key) for key in self.loads}
        fills, unencodable = [], None
        for key, load in self.loads.items():
            if self.parent is not None and self.is_awaited:
                self.parent.inherit(self.tags_of(key))
            try:
                if self.is_cacheable(key):
                    data, results[key] = self._options.round_trip(key, results[key])
                    fills.append(self._fill_of(load, data))
            except CodecError as error:
                unencodable = unencodable or error
        stored = await self._end_with(io, fills)
        if unencodable is not None:
            raise unencodable
        for key, data in stored.items():
            with suppress(Exception):
                results[key] = self._options.codec.decode(data)
        return results, self._fills_taken == len(results)

    def _fill_of(self, load: Load, data: bytes | None) -> _Fill:
        options, tags = self._options, self.tags_of(load.key)
        ttl_ms = self.ttl_of(load.key) or (options.null_ttl_ms if data is None else self._ttl_ms)
        if options.refresh_ms:
            self._client.brief.note(load.key, (ttl_ms or math.inf) <= options.refresh_ms)
        write = options.write(load.key, data, ttl_ms, tags)
        return _Fill(load, write, Reply.of_row(data, tags), ttl_ms)

    async def _end_with(self, io: Runtime, fills: list[_Fill]) -> dict[str, bytes]:
        """Gives the values that others have stored in place of these."""
        if not self._claim_end(worked=True):
            return {}
        outcomes: dict[str, Reply | Retry] = dict.fromkeys(self.loads, Retry.ALONE)
        filled = {fill.load.key for fill in fills}
        passes = [load.abort(*PASS) for key, load in self.loads.items() if key not in filled]
        try:
            if self._unit is not None and self._unit.may_write and self.has_read:
                outcomes |= dict.fromkeys(filled, Retry.TOGETHER)
                await self._hold(io, self._unit, fills)
                await self._send(io, passes)
                return {}
            outcomes |= {fill.load.key: fill.row for fill in fills}
            stored = await self._stored_instead(io, await self._fill(io, fills, passes))
            outcomes |= {key: Reply.of_row(data) for key, data in stored.items()}
            return stored
        finally:
            for key, outcome in outcomes.items():
                settle(self.loads[key].outcome, outcome)

    async def _hold(self, io: Runtime, unit: UnitOfWork, fills: list[_Fill]) -> None:
        """The transaction may have read its own writes, and may yet roll them back."""
        self._held = fills
        is_sound = unit.doubts == self._doubts
        if unit.has_ended or not is_sound:
            await self.release(io, is_sound)
            return
        if unit.writes == self._writes:
            for fill in fills:
                unit.reuse(self._client, fill.load.key, fill.row, fill.ttl_ms, self)
        if passes := [each for fill in fills if (each := fill.load.abort(*PASS))]:
            # A token still fills after its pass.
            self._stop_timer = self._client.timers.after(_GRACE_S, lambda: self._send_later(passes))
            unit.hold(self)

    async def publish(self, io: Runtime, key: str) -> None:
        (fill,) = [fill for fill in self._held if fill.load.key == key]
        self._held.remove(fill)
        if fill.load.token:
            await self._fill(io, [fill], [])
        else:
            await self._send(io, [(*fill.write, b"NX")])

    async def release(self, io: Runtime, commits: bool) -> None:
        self._stop_timer()
        if commits:
            await self._fill(io, self._held, [])
        else:
            await self._send(io, [fill.load.abort() for fill in self._held])

    async def _fill(
        self, io: Runtime, fills: list[_Fill], passes: list[Command | None]
    ) -> list[_Fill]:
        """Gives those that were refused."""
        # Without a lease nothing shows that a row is still current.
        leased = [fill for fill in fills if fill.load.token]
        writes = [self._under_lease(fill.write, fill.load) for fill in leased]
        replies = (await self._send(io, [*writes, *passes]))[: len(writes)]
        self._fills_taken = sum(isinstance(reply, int) for reply in replies)
        refused = [fill for fill, reply in zip(leased, replies, strict=True) if reply is None]
        if refused and self._is_overdue:
            await self._fill_late(io, refused)
        return refused

    async def _fill_late(self, io: Runtime, fills: list[_Fill]) -> None:
        """Their tokens may only have run out. New ones will do, with the rows' age."""
        terms = b"HEDGE", 1, b"GROUP", self._client.new_id()
        replies = await self._send(io, [(b"CACHE.GETORMARK", it.load.key, *terms) for it in fills])
        writes = [
            self._under_lease(fill.write, Load(fill.load.key, grant), self._started)
            for fill, reply in zip(fills, replies, strict=True)
            if isinstance(reply, list) and (grant := Reply.parse(reply)).is_grant
        ]
        await self._send(io, writes)

    def _under_lease(self, write: Command, load: Load, *starts: float) -> Sequence[Any]:
        """The age is taken after the lease's reply, so that no delay can make it too small."""
        if self._unit and self.has_read:
            starts += (self._unit.started,)
        if self._scope and self.has_read:
            starts += (self._scope.reads_since((self._client.place, load.key)),)
        age_ms = math.ceil((load.granted_at - min([load.granted_at, *starts])) * 1000)
        return *write, b"TOKEN", load.token, *((b"AGE", age_ms) if age_ms > 0 else ())

    async def _stored_instead(self, io: Runtime, refused: list[_Fill]) -> dict[str, bytes]:
        """Callers that loaded side by side, as to make a token, must all get the one that stays."""
        reads = [(b"CACHE.READ", fill.load.key) for fill in refused]
        replies = await self._client.router.send_all(io, reads)
        stored = {
            fill.load.key: data
            for fill, data in zip(refused, replies, strict=True)
            if isinstance(data, bytes) and data != fill.row.value
        }
        if stored and self.parent is not None and self.is_awaited:
            # Their tags are unknown.
            self.parent.distrust()
        return stored

    def is_failure(self, error: BaseException) -> bool:
        error, judge = unwrapped(error), self._options.is_failure
        # A read that this loader made was refused, which says nothing about this key's query.
        if not isinstance(error, Exception) or isinstance(error, CacheguardError):
            return False
        return judge is None or judge(error)

    async def fail(self, io: Runtime, error: BaseException) -> None:
        if not isinstance(error, Exception):
            self.cancel()
            return
        how: tuple[Argument, ...] = PASS
        others = Retry.ALONE
        try:
            if self.is_failure(error):
                chosen_ms = self._options.retry_ms
                retry_ms = _BACK_OFF_MS if chosen_ms is None else chosen_ms
                how, others = (b"RETRY", retry_ms) if retry_ms else (), Retry.TOGETHER
        finally:
            await self._abort(io, how, others, worked=False)

    async def give_up(self, io: Runtime) -> None:
        """Hands the keys to the next waiters."""
        await self._abort(io, (), Retry.TOGETHER, worked=True)

    def cancel(self) -> None:
        """Hands the keys to the next waiters, without waiting for anything."""
        if self._claim_end(worked=False):
            self._client.give_back(self.loads.values())

    async def _abort(
        self, io: Runtime, how: tuple[Argument, ...], others: Retry, worked: bool
    ) -> None:
        if self._claim_end(worked):
            try:
                await self._send(io, [load.abort(*how) for load in self.loads.values()])
            finally:
                for load in self.loads.values():
                    settle(load.outcome, others)

    def _claim_end(self, worked: bool) -> bool:
        # A forked child leaves its parent's leases alone.
        if self.has_ended or self._pid != os.getpid():
            return False
        self.has_ended = True
        self._stop_timer()
        self._stats.loads += 1
        self._stats.failed_loads += not worked
        self._stats.load_seconds += time.monotonic() - self._started
        return True

    def _send_later(self, commands: Sequence[Any]) -> None:
        self._client.chores.run(lambda: drive(self._send(BLOCKING, commands)))

    async def _send(self, io: Runtime, commands: Sequence[Any]) -> list[Any]:
        """Only logs a failure: the caller still gets its rows, and a lease ends by itself."""
        commands = [command for command in commands if command is not None]
        try:
            replies = await self._client.router.send_all(io, commands)
        except BaseException:
            # Some may be unsent. With a token they are safe to repeat.
            self._send_later([each for each in commands if each[0] != b"CACHE.GETORMARK"])
            raise
        for (name, key, *_), reply in zip(commands, replies, strict=True):
            if isinstance(reply, Exception):
                log.warning("%s %s failed: %s", name.decode(), ascii(key)[1:-1], reply)
        return replies
