"""Reads through the cache, so that of all the callers that miss a key, one queries."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from redis import exceptions

from .._io.background import log
from .._io.runtime import Runtime
from .._reply import NO_LEASE, Reply
from ..errors import Unavailable
from .client import Client
from .load import Grant, Load
from .local import LocalLevel
from .options import Options, V
from .patience import NEVER_WAITING
from .query import RUNNING, Query
from .reader import Answer, Ask, Reader, answer_of
from .stats import Stats
from .unit import UNIT, current_unit

#: In place of a value, since None is "no such row".
NOTHING: Any = object()


@dataclass(slots=True)
class Lookup:
    """A value, a load that the caller must end, or both if the value is an old one."""

    value: Any
    load: Load | None = None


class CacheCore(Generic[V]):
    def __init__(self, client: Client, options: Options[V]) -> None:
        self.client = client
        self.options = options
        self.stats = Stats()
        self.local = None
        if options.local_entries:
            level = LocalLevel(options.local_entries, options.local_max_age_ms, options.refresh_ms)
            self.local = client.register(level)
        self.reader = Reader(client, options, self.local)
        self._decode = options.codec.decode

    def query(self, loads: list[Load], ttl_ms: int | None) -> Query:
        return Query(self.client, self.options, self.stats, loads, ttl_ms)

    def decode(self, status: str, data: bytes | None) -> Any:
        """NOTHING if it can't be decoded. Otherwise the read is counted."""
        try:
            value = None if data is None else self._decode(data)
        except Exception:
            return NOTHING
        self.stats.reads[status] += 1
        return value

    def find_locally(self, key: str) -> Any:
        kept = self.local.get(key) if self.local else None
        return self.decode("local", kept[0]) if kept and takes_any_hit() else NOTHING

    async def get(
        self,
        io: Runtime,
        key: str,
        loader: Callable[[], Any],
        caller: str | None,
        ttl_ms: int | None,
    ) -> Any:
        lookup = await self.look_up(io, key, caller)
        if lookup.load is None:
            return lookup.value

        async def load_one(_: list[str]) -> dict[str, Any]:
            return {key: await io.call(loader)}

        return (await self.finish(io, {key: lookup}, load_one, ttl_ms))[key]

    async def look_up(
        self,
        io: Runtime,
        key: str,
        caller: str | None,
        waits: bool = True,
        discard: bytes | None = None,
    ) -> Lookup:
        """`discard` is the key's value, if the caller has found that it can't decode it."""
        client, reader = self.client, self.reader
        answer: Answer | Exception | None = None
        if not (self.local or client.outbox.size) and discard is None and takes_any_hit():
            # A hit is most of the work, so it takes the shortest way.
            is_bare = caller is None and not self.options.refresh_ms
            try:
                if is_bare:
                    sent = await client.router.send(io, (b"CACHE.READ", key))
                else:
                    command = reader.command(key, Ask(caller))
                    sent = await client.router.send(io, command, client.give_back_orphan)
            except exceptions.RedisError as error:
                sent = error
            if type(sent) is bytes:
                if (value := self.decode("hit", sent)) is not NOTHING:
                    return Lookup(value)
                discard = sent
            elif not is_bare or isinstance(sent, Exception) or sent[0] == b"null":
                answer = await reader.complete(io, key, answer_of(key, sent))
        elif (parent := RUNNING.get()) is not None:
            parent.check_is_not_loading(client, key)
        return await self._settle(io, key, Ask(caller), waits, discard, answer)

    async def after_read(self, io: Runtime, key: str, waits: bool, discard: bytes | None) -> Lookup:
        """As `look_up`, for a caller that has seen to the shortest way itself."""
        if (parent := RUNNING.get()) is not None:
            parent.check_is_not_loading(self.client, key)
        return await self._settle(io, key, Ask(None), waits, discard, None)

    async def _settle(
        self,
        io: Runtime,
        key: str,
        ask: Ask,
        waits: bool,
        discard: bytes | None,
        answer: Answer | Exception | None,
    ) -> Lookup:
        reader = self.reader
        patience = reader.patience(key) if waits else NEVER_WAITING
        deadline = time.monotonic() + patience.total_ms / 1000
        while True:
            if answer is None:
                first = ask if discard is None else ask._replace(discards={key: discard})
                answer = (await reader.ask(io, [key], first))[key]
            if isinstance(answer, Reply) and answer.is_worth_a_wait:
                answer = await reader.wait(io, key, ask, answer, patience, deadline)
            if isinstance(answer, Exception):
                answer = (await reader.despite_outage(io, {key: answer}, patience))[key]
            if isinstance(answer, Exception):
                raise answer
            lookup = self.lookup_of(key, answer, discard is None)
            if isinstance(lookup, Unavailable):
                raise lookup
            if isinstance(lookup, Lookup):
                return lookup
            answer, discard = None, lookup

    def lookup_of(
        self, key: str, answer: Answer, may_discard: bool
    ) -> Lookup | Unavailable | bytes:
        """Gives the value's bytes if they can't be decoded, and are to be discarded."""
        reply, load = (answer.reply, answer.load) if isinstance(answer, Grant) else (answer, None)
        if reply.is_refusal:
            self.stats.reads[reply.status] += 1
            return Unavailable(key, reply)
        value = NOTHING if reply.status == "lease" else self.decode(reply.status, reply.value)
        if value is not NOTHING:
            if (parent := RUNNING.get()) is not None:
                parent.inherit(reply.tags)
                if reply.is_suspect:
                    parent.distrust()
            return Lookup(value, load)
        if load is None and may_discard and reply.value is not None:
            return reply.value
        # If it is undecodable once more, another version of the application keeps writing it.
        self.stats.reads["lease"] += 1
        return Lookup(NOTHING, load or Load(key, NO_LEASE))

    async def finish(
        self,
        io: Runtime,
        lookups: Mapping[str, Lookup],
        loader: Callable[[list[str]], Any],
        ttl_ms: int | None,
    ) -> dict[str, Any]:
        """Loads whichever of them are this caller's to load, and gives every key's row."""
        rows = {key: lookup.value for key, lookup in lookups.items()}
        loads = [lookup.load for lookup in lookups.values() if lookup.load]
        if not loads:
            return rows
        has_every_row = all(row is not NOTHING for row in rows.values())
        # A transaction's loader uses its connection, which another thread or task mustn't.
        if has_every_row and self.options.refresh_in_background and current_unit() is None:
            self._refresh_in_background(io, loads, loader, ttl_ms)
            return rows
        query = self.query(loads, ttl_ms)
        try:
            return rows | await _run(io, query, loader)
        except Exception as error:
            if not has_every_row or not (isinstance(error, Unavailable) or query.is_failure(error)):
                raise
            log.exception("Could not refresh %r, so the old value is served", list(query.loads))
            return rows

    def _refresh_in_background(
        self, io: Runtime, loads: list[Load], loader: Callable[[list[str]], Any], ttl_ms: int | None
    ) -> None:
        ended = self.client.admit_refresh(lambda: query.cancel())
        if ended is None:
            # A later read tries again.
            self.client.give_back(loads)
            return
        query = self.query(loads, ttl_ms)
        query.is_awaited = False

        async def refresh() -> None:
            try:
                await _run(io, query, loader)
            except Exception:
                log.exception("Could not refresh %r", list(query.loads))

        io.spawn(refresh(), ended)


def takes_any_hit() -> bool:
    """False within a load, which needs a value's tags, and where a transaction knows better."""
    unit = UNIT.get()
    return RUNNING.get() is None and (unit is None or unit.sees_the_cache)


async def _run(io: Runtime, query: Query, loader: Callable[[list[str]], Any]) -> dict[str, Any]:
    try:
        with query.running():
            rows = await loader(list(query.loads))
        return (await query.store(io, rows))[0]
    except BaseException as error:
        await query.fail(io, error)
        raise
