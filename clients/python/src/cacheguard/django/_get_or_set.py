"""Django's `get`, `add` and `get` again, with one query for each missing key."""

from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from redis import exceptions

from .._core.cache import NOTHING
from .._core.controls import Controls
from .._core.query import RUNNING, Query
from .._io.runtime import BLOCKING, Runtime
from ..errors import SelfRead
from ._entry import Entry
from ._intents import Filling, Place, within


@dataclass(frozen=True)
class _Result:
    """One that isn't stored under the lease."""

    value: Any


class GetOrSet:
    def __init__(self, io: Runtime, backend: Any, key: Any, timeout: Any, version: Any) -> None:
        self._io = io
        self._backend = backend
        self._key = key
        self._timeout = timeout
        self._version = version
        self._loaded: Any = NOTHING

    def _get(self, default: Any = NOTHING) -> Any:
        get = self._backend.get if self._io is BLOCKING else self._backend.aget
        return get(self._key, default, version=self._version)

    def _add(self, value: Any, timeout: Any) -> Any:
        add = self._backend.add if self._io is BLOCKING else self._backend.aadd
        return add(self._key, value, timeout=timeout, version=self._version)

    async def run(self, default: Any, is_kept: bool) -> Any:
        """`is_kept` says whether the time-out lets a value stay at all."""
        if not is_kept or not (callable(default) or isinstance(default, QuerySet)):
            value = await self._io.call(self._get)
            return await self._without_lease(default) if value is NOTHING else value
        entry = Entry(self._io, self._get, self._backend._reads_one_key)
        value, is_final = await entry.peek()
        if is_final:
            return await self._without_lease(default) if value is NOTHING else value
        if (outer := RUNNING.get()) is not None:
            # A value that is made of a cached row is a row too.
            outer.note_read()
        awaited = entry.server.awaited
        if self._io is BLOCKING:
            # The lease may be with a task that can't go on until this call returns.
            return await self._under_lease(entry, default, waits=entry.key not in awaited)
        awaited[entry.key] += 1
        try:
            return await self._under_lease(entry, default, waits=True)
        finally:
            awaited[entry.key] -= 1
            if awaited[entry.key] <= 0:
                awaited.pop(entry.key, None)

    async def _under_lease(self, entry: Entry, default: Any, waits: bool) -> Any:
        try:
            value, lookup = await entry.look_up(waits)
        except SelfRead:
            # Two layers cache under one key, as the stock back end allows. The outer stores.
            return await self._make(default)
        except exceptions.RedisError as error:
            entry.server.note_failure(error)
            value, lookup = await self._io.call(self._get), None
        if lookup is None or lookup.load is None:
            return await self._without_lease(default) if value is NOTHING else value

        async def load(_: list[str]) -> dict[str, Any]:
            query = RUNNING.get()
            assert query is not None
            return {entry.key: await self._load(entry, query, default)}

        with entry.work.entered():
            rows = await entry.server.core.finish(self._io, {entry.key: lookup}, load, None)
        row = rows[entry.key]
        if isinstance(row, _Result):
            return row.value
        # The back end may make another key by now.
        decoded = await entry.decode(row)
        return next(it for it in (decoded, self._loaded, value) if it is not NOTHING)

    async def _make(self, default: Any) -> Any:
        return await self._io.call(default) if callable(default) else default

    async def _load(self, entry: Entry, query: Query, default: Any) -> bytes | _Result:
        unit, client = entry.work.unit, entry.server.client
        query.has_read = False
        value = self._loaded = await self._make(default)
        if not query.is_cacheable(entry.key):
            return _Result(value)

        def takes(place: Place) -> bool:
            # A token or a counter must be stored, though its transaction has deleted the key.
            has_no_lease = unit is not None and unit.hides(client, entry.key)
            return place == (entry.server, entry.key) and (query.has_read or not has_no_lease)

        # A QuerySet runs its query only when it is pickled, so that is part of the load.
        filling = Filling(takes)
        await within(self._io, filling, lambda: self._add(value, self._timeout))
        if not filling.taken:
            query.control.do_not_cache()
            return _Result(await self._io.call(lambda: self._get(value)))
        ((data, ttl_ms),) = filling.taken.values()
        if ttl_ms and not query.ttl_of(entry.key):
            query.control.set_ttl(ttl_ms)
        return data

    async def _without_lease(self, default: Any) -> Any:
        """Django's own steps after a miss. The loader still has its say."""
        controls, timeout = Controls(), self._timeout
        with controls.running():
            value = await self._make(default)
        if not controls.is_cacheable(self._key):
            return value
        if (ttl_ms := controls.ttl_of(self._key)) and self._backend._keeps(timeout):
            timeout = ttl_ms // 1000
        try:
            await within(self._io, Filling(lambda _: False), lambda: self._add(value, timeout))
        except exceptions.RedisError as error:
            if not self._backend._rides_out(error):
                raise
        return await self._io.call(lambda: self._get(value))
