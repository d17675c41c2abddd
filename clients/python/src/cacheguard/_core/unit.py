"""The part of a unit of work that lasts as long as a database transaction."""

import time
from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

from .._io.commands import Argument, Command, is_outage
from .._io.runtime import Runtime
from .._reply import Reply
from .client import Client
from .invalidation import PrefixLetter
from .outbox import Delivery, KeyLetter, Letter
from .patience import HOLDING_A_CONNECTION, NEVER_WAITING, Patience
from .scope import Place, RequestScope, current_scope

# A key heals in this time if its writer dies.
_CHANGE_MS = 30_000
_REUSE_MS = 1_000


class Held(Protocol):
    """Rows that were loaded, and that nobody else may see before the commit."""

    def token_near(self, key: str) -> bytes | None: ...

    def publish(self, io: Runtime, key: str) -> Awaitable[object]: ...

    def release(self, io: Runtime, commits: bool) -> Awaitable[object]: ...


@dataclass
class _Change:
    client: Client
    token: bytes | None = None
    is_opening: bool = False
    #: The unit's own delete has come since, so the server would refuse a write-through.
    is_spoiled: bool = False
    #: The unit has written the key by hand since, so what Redis has is its own.
    is_overwritten: bool = False
    #: The options of the invalidations that end it, unless `write` is stored.
    invalidations: set[tuple[Argument, ...]] = field(default_factory=set)
    write: Command | None = None
    #: How many writes the unit had made with that one.
    write_number: int = 0


class UnitOfWork:
    def __init__(self, read_only: bool) -> None:
        self.started = time.monotonic()
        self.may_write = not read_only
        #: Its own block, and those of its savepoints.
        self.open_blocks = 0
        self.has_ended = False
        #: Its request, if that isn't the current one at its end.
        self.scope: RequestScope | None = None
        #: A load that overlaps a rise of either may have read what is no longer so.
        self.writes = self.doubts = 0
        self._changes: dict[Place, _Change] = {}
        #: The invalidations of tags and prefixes. Nobody here knows which keys they bear on.
        self._broad: list[tuple[Client, Letter]] = []
        #: A framework's clears, whose repeat spares what the unit has since set by hand.
        self._clears: list[tuple[Client, PrefixLetter]] = []
        #: What it has loaded, and what a framework's own cache would have stored by now.
        self._unstored: dict[Place, tuple[Reply, Held]] = {}
        #: The keys whose held rows others may have seen before the commit.
        self._published: dict[Place, Client] = {}
        self._leased: set[Place] = set()
        self._held: list[tuple[Held, int]] = []
        #: What only this unit sees: its puts, and until some time what it has loaded.
        self._puts: dict[Place, Reply] = {}
        self._rows: dict[Place, tuple[Reply, float]] = {}

    def note_write(self) -> None:
        self.may_write = True
        self.writes += 1
        self._rows = {}

    def wrote(self) -> None:
        """Nobody knows which row, so it may be one that is held."""
        self.note_write()
        self.doubts += 1

    def rolled_back(self, writes_before: int) -> None:
        """To a savepoint, or all the way. Its invalidations stand."""
        self.doubts += 1
        self._forget_rows(writes_before)

    def _forget_rows(self, writes_before: int) -> None:
        self._rows, self._unstored = {}, {}
        for place in list(self._puts):
            if (change := self._changes[place]).write_number > writes_before:
                change.write = None
                del self._puts[place]

    @property
    def sees_the_cache(self) -> bool:
        """Whether a hit is right for it, whatever the key."""
        return not (self.writes or self._rows)

    def has_changed(self, client: Client, key: str) -> bool:
        return bool(self._broad) or (client.place, key) in self._changes or self._has_cleared(key)

    def _has_cleared(self, key: str) -> bool:
        return any(it.bears_on(key) and key not in it.spared for _, it in self._clears)

    def hides(self, client: Client, key: str) -> bool:
        """Whether others may have cached the row as it was before the unit changed it."""
        change = self._changes.get((client.place, key))
        return not change.is_overwritten if change else self.has_changed(client, key)

    def own_row(self, client: Client, key: str) -> Reply | None:
        row, until = self._rows.get((client.place, key), (None, 0))
        return row if time.monotonic() < until else self._puts.get((client.place, key))

    def patience(self, client: Client, key: str) -> Patience:
        """Once it has written, it may hold a row lock that the loader needs."""
        is_own = (client.place, key) in self._leased
        return NEVER_WAITING if self.writes or is_own else HOLDING_A_CONNECTION

    def note_lease(self, client: Client, key: str) -> None:
        self._leased.add((client.place, key))

    def token_near(self, key: str) -> bytes | None:
        """For PARENT, or its next load could wait for a permit that it holds itself."""
        return self._held[-1][0].token_near(key) if self._held else None

    def hold(self, rows: Held) -> None:
        self._held.append((rows, self.doubts))

    def reuse(self, client: Client, key: str, row: Reply, ttl_ms: int | None, rows: Held) -> None:
        self._unstored[client.place, key] = row, rows
        seconds = min(ttl_ms or _REUSE_MS, _REUSE_MS) / 1000
        self._rows[client.place, key] = row, time.monotonic() + seconds

    async def change(
        self,
        io: Runtime,
        client: Client,
        keys: Sequence[str],
        options: tuple[Argument, ...] | None,
        needs_redis: bool,
    ) -> Delivery:
        """Opens a change for each key, so that it heals even if this process dies.

        A framework's plain delete has no options. It follows, and its key may be a lock or a list.
        """
        self.note_write()
        unopened: dict[str, _Change] = {}
        spoiled: list[Letter] = []
        for key in keys:
            self._puts.pop((client.place, key), None)
            self._unstored.pop((client.place, key), None)
            change = self._changes.setdefault((client.place, key), _Change(client))
            change.write, change.is_overwritten = None, False
            if options is not None:
                change.invalidations.add(options)
                if scope := current_scope():
                    scope.expect_plain_set((client.place, key))
                if change.is_spoiled and change.token:
                    spoiled.append(KeyLetter(key, (b"CACHE.CHANGED", key, change.token)))
                    change.token = None
            change.is_spoiled = options is None
            if change.token is None and not change.is_opening:
                unopened[key], change.is_opening = change, True
        soft = options[:2] if options and options[:1] == (b"SOFT",) else ()
        terms = (b"KEEP",) if options is None else soft
        commands = [(b"CACHE.CHANGING", key, _CHANGE_MS, *terms) for key in unopened]
        if spoiled:
            await client.declare(io, spoiled)
        replies = await client.router.send_all(io, commands)
        for (key, change), reply in zip(unopened.items(), replies, strict=True):
            client.forget(key)
            change.is_opening = False
            change.token = reply if isinstance(reply, bytes) else None
        errors = [reply for reply in replies if isinstance(reply, Exception)]
        for error in errors:
            if needs_redis or not is_outage(error):
                raise error
        return Delivery.QUEUED if errors else Delivery.SENT

    def note_overwrite(self, client: Client, key: str) -> None:
        for known in (self._rows, self._unstored, self._published):
            known.pop((client.place, key), None)
        for _, letter in self._clears:
            letter.spared.add(key)
        if change := self._changes.get((client.place, key)):
            change.is_overwritten = not change.invalidations

    def unstored(self, client: Client, key: str) -> bytes | None:
        """For a framework's own read. A writer may delete a key only if it finds it."""
        place = client.place, key
        row = self._unstored[place][0] if place in self._unstored else self._puts.get(place)
        return row.value if row else None

    async def publish(self, io: Runtime, client: Client, key: str) -> None:
        """Stores what it holds for the key now, for a command that needs it to be there."""
        if held := self._unstored.pop((client.place, key), None):
            self._rows.pop((client.place, key), None)
            self._published[client.place, key] = client
            await held[1].publish(io, key)

    def write_through(self, client: Client, key: str, write: Command, row: Reply) -> None:
        """For a key that it is changing."""
        change = self._changes[client.place, key]
        change.write, change.write_number = write, self.writes
        self._puts[client.place, key] = row

    def repeat_at_end(self, client: Client, letter: Letter) -> None:
        self._note_broad()
        self._broad.append((client, letter))

    def clear_again_at_end(self, client: Client, letter: PrefixLetter) -> None:
        self._note_broad()
        self._clears.append((client, letter))

    def _note_broad(self) -> None:
        self.note_write()
        self._forget_rows(0)
        for change in self._changes.values():
            change.is_spoiled, change.is_overwritten = True, False

    async def end(self, io: Runtime, commits: bool) -> None:
        """It invalidates after a rollback too, since a commit that raises may have happened."""
        # A task that it started may still be in a transaction of its own, and end it once more.
        self.has_ended = not self.open_blocks
        if not (commits and self.has_ended):
            self.rolled_back(0)
        held, self._held = self._held, []
        letters: dict[Client, list[Letter]] = {}
        for client, letter in (*self._broad, *self._clears):
            letters.setdefault(client, []).append(letter.again())
        for (_, key), client in () if commits else self._published.items():
            letters.setdefault(client, []).append(KeyLetter(key, (b"CACHE.INVALIDATE", key)))
        changes = dict(self._changes)
        try:
            for place, change in list(changes.items()):
                if await _is_written_through(io, place[1], change):
                    del changes[place]
        finally:
            for (_, key), change in changes.items():
                letters.setdefault(change.client, []).extend(_closing(key, change))
            await _post(io, list(letters.items()))
        if scope := current_scope() or self.scope:
            for place in self._changes:
                scope.note_invalidation(place)
            if self._broad or self._clears:
                scope.note_broad_invalidation()
        # Last, so that the server refuses a row whose key or tag this unit has invalidated.
        # Of two fills of a key it takes the first, so the newest goes first.
        for rows, doubts in reversed(held):
            await rows.release(io, doubts == self.doubts)


async def _is_written_through(io: Runtime, key: str, change: _Change) -> bool:
    if change.write is None or change.token is None:
        return False
    (reply,) = await change.client.router.send_all(io, [(*change.write, b"TOKEN", change.token)])
    change.client.forget(key)
    change.client.repeats.drop(key)
    return isinstance(reply, int)


def _closing(key: str, change: _Change) -> list[Letter]:
    """CHANGED alone would leave a value that somebody has put meanwhile."""
    commands: list[Command] = [(b"CACHE.CHANGED", key, change.token)] if change.token else []
    commands += [(b"CACHE.INVALIDATE", key, *options) for options in change.invalidations]
    return [KeyLetter(key, command) for command in commands]


async def _post(io: Runtime, letters: list[tuple[Client, list[Letter]]]) -> None:
    """One server's failure doesn't keep the others from theirs."""
    if letters:
        (client, first), *others = letters
        try:
            await client.declare(io, first)
        finally:
            await _post(io, others)


UNIT: ContextVar[UnitOfWork | None] = ContextVar("cacheguard unit of work", default=None)


def current_unit() -> UnitOfWork | None:
    """A task that a transaction started can outlive it."""
    unit = UNIT.get()
    return None if unit is None or unit.has_ended else unit
