"""Reads several keys, with one query for those that the caller is to load."""

import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._io.commands import Command
from .._io.runtime import Runtime
from .._io.topology import slot_of
from .._reply import Reply
from ..errors import Unavailable
from .cache import NOTHING, CacheCore, Lookup
from .checks import check_several
from .load import RUNNING
from .reader import Answer
from .waits import Grant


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
            parent.check_is_not_loading(cache, key)
    if cache.local:
        rows = {key: cache.find_locally(key) for key in rows}
    elif rows and caller is None and not cache.options.refresh_ms and not cache.client.outbox.size:
        await read_fresh(io, cache, rows)
    missing = [key for key, row in rows.items() if row is NOTHING]
    if missing:
        rows |= await _Misses(io, cache, loader, caller).resolve(missing)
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
    ) -> None:
        self._io = io
        self._cache = cache
        self._loader = loader
        self._caller = caller
        self._rows: dict[str, Any] = {}
        self._discarded: set[str] = set()

    async def resolve(self, keys: list[str]) -> dict[str, Any]:
        io, reader, caller = self._io, self._cache.reader, self._caller
        wait_ms = self._cache.options.wait_ms
        answers = await reader.ask(io, keys, caller, _new_group())
        keys = await self._settle(answers, may_wait=wait_ms > 0)
        deadline = time.monotonic() + wait_ms / 1000
        while keys:
            group, first = _new_group(), keys[0]
            waited = await reader.wait(io, first, caller, deadline, group)
            try:
                # If a query is now owed, it can fetch the others too.
                answers = {first: waited} | await reader.ask(io, keys[1:], caller, group)
            except BaseException:
                self._cache.client.give_back([waited.load] if isinstance(waited, Grant) else [])
                raise
            # What refused this key would refuse each of the others in turn.
            is_over = isinstance(waited, Reply) and waited.is_worth_a_wait
            is_over = is_over and (time.monotonic() >= deadline or not _any_loading(answers))
            keys = await self._settle(answers, may_wait=not is_over, waited_for=first)
        return self._rows

    async def _settle(
        self, answers: dict[str, Answer | Exception], may_wait: bool, waited_for: str | None = None
    ) -> list[str]:
        """Gives the keys that have no outcome yet."""
        io, cache = self._io, self._cache
        lookups: dict[str, Lookup] = {}
        undecodable: dict[str, bytes | None] = {}
        pending, errors = [], []
        await self._load_despite_outage(answers)
        for key, answer in answers.items():
            if isinstance(answer, Exception):
                errors.append(answer)
            elif (
                may_wait
                and key != waited_for
                and isinstance(answer, Reply)
                and answer.is_worth_a_wait
            ):
                pending.append(key)
            else:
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
        for key, data in undecodable.items():
            self._discarded.add(key)
            await cache.reader.discard(io, key, data)
        if undecodable:
            answers = await cache.reader.ask(io, list(undecodable), self._caller, _new_group())
            pending += await self._settle(answers, may_wait)
        return pending

    async def _load_despite_outage(self, answers: dict[str, Answer | Exception]) -> None:
        cache = self._cache
        down = [key for key, answer in answers.items() if cache.reader.loads_despite(answer)]
        if not down:
            return
        deadline = time.monotonic() + cache.options.wait_ms / 1000
        try:
            answers |= await cache.client.outage_loads.take(self._io, down, deadline)
        except BaseException:
            cache.client.give_back(
                each.load for each in answers.values() if isinstance(each, Grant)
            )
            raise

    async def _query(self, keys: list[str]) -> Mapping[str, Any]:
        rows = await self._io.call(self._loader, keys)
        if not isinstance(rows, Mapping):
            raise TypeError(f"a batch's loader must give a mapping, not a {type(rows).__name__}")
        return rows


def _new_group() -> str:
    return uuid.uuid4().hex


def _any_loading(answers: dict[str, Answer | Exception]) -> bool:
    return any(isinstance(each, Reply) and each.status == "wait" for each in answers.values())
