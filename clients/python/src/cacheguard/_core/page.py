"""Reads several keys, with one query for those that the caller is to load."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._io.commands import Command
from .._io.runtime import Runtime
from .._io.topology import slot_of
from .._reply import Reply
from ..errors import Unavailable
from .cache import NOTHING, CacheCore, Lookup, takes_any_hit
from .checks import check_several
from .load import Grant
from .query import RUNNING
from .reader import Answers, Ask, is_worth_a_wait


async def read_page(
    io: Runtime,
    cache: CacheCore[Any],
    keys: Iterable[str],
    loader: Callable[[list[str]], Any],
    caller: str | None,
) -> dict[str, Any]:
    check_several("keys", keys)
    rows: dict[str, Any] = dict.fromkeys(keys, NOTHING)
    if (parent := RUNNING.get()) is not None:
        for key in rows:
            parent.check_is_not_loading(cache.client, key)
    is_bare = caller is None and not cache.options.refresh_ms
    if cache.local:
        rows = {key: cache.find_locally(key) for key in rows}
    elif rows and is_bare and not cache.client.outbox.size and takes_any_hit():
        await read_fresh(io, cache, rows)
    missing = [key for key, row in rows.items() if row is NOTHING]
    if missing:
        rows |= await _Misses(io, cache, loader, caller, missing).resolve()
    return rows


async def read_fresh(io: Runtime, cache: CacheCore[Any], rows: dict[str, Any]) -> list[Exception]:
    """Sets the rows that are fresh. An error is given back, since a read of each key may work."""
    groups = [list(rows)]
    if cache.client.target.cluster:
        by_slot: dict[int, list[str]] = {}
        for key in rows:
            by_slot.setdefault(slot_of(key), []).append(key)
        groups = list(by_slot.values())
    commands: list[Command] = [(b"CACHE.MGET", *keys) for keys in groups]
    replies = await cache.client.router.send_all(io, commands, recover=False)
    decode, hits = cache.options.codec.decode, 0
    for keys, values in zip(groups, replies, strict=True):
        for key, data in zip(keys, values, strict=True) if isinstance(values, list) else ():
            if data == 0:
                rows[key] = cache.decode("null", None)
            elif data is not None:
                try:
                    rows[key] = decode(data)
                except Exception:
                    continue
                hits += 1
    cache.stats.reads["hit"] += hits
    return [reply for reply in replies if isinstance(reply, Exception)]


class _Misses:
    """It fills its own leases before it waits for others', so two pages can't block each other."""

    def __init__(
        self,
        io: Runtime,
        cache: CacheCore[Any],
        loader: Callable[[list[str]], Any],
        caller: str | None,
        keys: list[str],
    ) -> None:
        self._io = io
        self._cache = cache
        self._loader = loader
        self._caller = caller
        self._keys = keys
        self._patience = min(map(cache.reader.patience, keys))
        self._rows: dict[str, Any] = {}
        self._discarded: set[str] = set()

    async def resolve(self) -> dict[str, Any]:
        io, reader, patience = self._io, self._cache.reader, self._patience
        ask = self._in_new_group()
        answers = await reader.ask(io, self._keys, ask)
        pending = await self._settle(answers, ask, may_wait=patience.total_ms > 0)
        deadline = time.monotonic() + patience.total_ms / 1000
        while pending:
            ask, (first, *others) = self._in_new_group(), pending
            waited = await reader.wait(io, first, ask, pending[first], patience, deadline)
            try:
                # If a query is now owed, it can fetch the others too.
                answers = await reader.ask(io, others, ask)
            except BaseException:
                reader.give_back({first: waited})
                raise
            # What refused this key would refuse each of the others in turn.
            is_over = is_worth_a_wait(waited) and not _any_loading(answers)
            is_over |= time.monotonic() >= deadline or (
                patience.hedges and isinstance(waited, Grant)
            )
            pending = await self._settle(answers, ask, not is_over, {first: waited})
        return self._rows

    def _in_new_group(self) -> Ask:
        """A group's leases count as one load, so one query must fill them all."""
        return Ask(self._caller, self._cache.client.new_id())

    async def _settle(
        self, answers: Answers, ask: Ask, may_wait: bool, waited: Answers | None = None
    ) -> dict[str, Reply]:
        """Gives the refusals that are worth a wait."""
        io, cache, waited = self._io, self._cache, waited or {}
        pending: dict[str, Reply] = {}
        if may_wait:
            pending = {
                key: each
                for key, each in answers.items()
                if isinstance(each, Reply) and each.is_worth_a_wait
            }
        else:
            try:
                answers = await cache.reader.insist(io, answers, ask, self._patience)
            except BaseException:
                cache.reader.give_back(waited)
                raise
        answers = await cache.reader.despite_outage(io, waited | answers, self._patience)
        lookups: dict[str, Lookup] = {}
        undecodable: dict[str, bytes] = {}
        errors = []
        for key, answer in answers.items():
            if isinstance(answer, Exception):
                errors.append(answer)
            elif key not in pending:
                lookup = cache.lookup_of(key, answer, key not in self._discarded)
                if isinstance(lookup, Lookup):
                    lookups[key] = lookup
                elif isinstance(lookup, Unavailable):
                    self._rows[key] = lookup
                else:
                    undecodable[key] = lookup
        self._rows |= await cache.finish(io, lookups, self._query, cache.options.ttl_ms)
        if errors:
            raise errors[0]
        if undecodable:
            self._discarded.update(undecodable)
            ask = self._in_new_group()
            again = await cache.reader.ask(
                io, list(undecodable), ask._replace(discards=undecodable)
            )
            pending |= await self._settle(again, ask, may_wait)
        return pending

    async def _query(self, keys: list[str]) -> Mapping[str, Any]:
        rows = await self._io.call(self._loader, keys)
        if not isinstance(rows, Mapping):
            raise TypeError(f"a batch's loader must give a mapping, not a {type(rows).__name__}")
        return rows


def _any_loading(answers: Answers) -> bool:
    return any(isinstance(each, Reply) and each.status == "wait" for each in answers.values())
