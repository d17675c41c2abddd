"""Reads through the cache, so that of all the callers that miss a key, one queries."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from redis import exceptions

from .._io.background import log
from .._io.runtime import Runtime
from .._reply import NO_LEASE, Reply
from ..errors import CodecError, Unavailable
from .client import Client
from .load import RUNNING, Load, Query
from .local import LocalLevel
from .options import Options, V
from .reader import Answer, Reader, answer_of
from .stats import Stats
from .waits import Grant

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

    def round_trip(self, key: str, row: V | None) -> tuple[bytes | None, V | None]:
        """The row's bytes, and what a hit will make of them."""
        if row is None:
            return None, None
        try:
            data = self.options.codec.encode(row)
            if not isinstance(data, bytes):
                raise TypeError(f"the codec gave a {type(data).__name__} in place of bytes")
            return data, self._decode(data)
        except Exception as error:
            raise CodecError(f"The value of {key} can't be encoded: {error}") from error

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
        return NOTHING if kept is None else self.decode("local", kept[0])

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
        self, io: Runtime, key: str, caller: str | None, waits: bool = True
    ) -> Lookup:
        if (parent := RUNNING.get()) is not None:
            parent.check_is_not_loading(self, key)
        client, reader = self.client, self.reader
        if self.local or self.options.passive or client.outbox.size:
            answer = await reader.ask_one(io, key, caller)
        else:
            # A hit is most of the work, so it takes the shortest way.
            try:
                sent = await client.router.send(
                    io, reader.command(key, caller), client.give_back_orphan
                )
            except exceptions.RedisError as error:
                sent = error
            else:
                if sent[0] == b"hit" and (value := self.decode("hit", sent[1])) is not NOTHING:
                    return Lookup(value)
            answer = await reader.complete(io, key, answer_of(key, sent))
        wait_ms = self.options.wait_ms if waits else 0
        deadline, may_discard = time.monotonic() + wait_ms / 1000, True
        while True:
            if wait_ms and isinstance(answer, Reply) and answer.is_worth_a_wait:
                answer = await reader.wait(io, key, caller, deadline)
            if reader.loads_despite(answer):
                deadline = time.monotonic() + wait_ms / 1000
                answer = (await client.outage_loads.take(io, [key], deadline))[key]
            if isinstance(answer, Exception):
                raise answer
            lookup = self.lookup_of(key, answer, may_discard)
            if isinstance(lookup, Unavailable):
                raise lookup
            if isinstance(lookup, Lookup):
                return lookup
            await reader.discard(io, key, lookup)
            answer, may_discard = await reader.ask_one(io, key, caller), False

    def lookup_of(
        self, key: str, answer: Answer, may_discard: bool
    ) -> Lookup | Unavailable | bytes | None:
        """Gives the value's bytes if they can't be decoded, and are to be discarded."""
        reply, load = (answer.reply, answer.load) if isinstance(answer, Grant) else (answer, None)
        if reply.is_refusal:
            self.stats.reads[reply.status] += 1
            return Unavailable(key, reply)
        value = NOTHING if reply.status == "lease" else self.decode(reply.status, reply.value)
        if value is not NOTHING:
            return Lookup(value, load)
        if load is None and may_discard:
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
        if has_every_row and self.options.refresh_in_background:
            self._refresh_in_background(io, loads, loader, ttl_ms)
            return rows
        query = Query(self, loads, ttl_ms)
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
        query = Query(self, loads, ttl_ms)
        query.is_awaited = False

        async def refresh() -> None:
            try:
                await _run(io, query, loader)
            except Exception:
                log.exception("Could not refresh %r", list(query.loads))

        io.spawn(refresh(), ended)


async def _run(io: Runtime, query: Query, loader: Callable[[list[str]], Any]) -> dict[str, Any]:
    try:
        with query.running():
            rows = await loader(list(query.loads))
        return (await query.store(io, rows))[0]
    except BaseException as error:
        await query.fail(io, error)
        raise
