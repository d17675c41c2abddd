"""Reads through the cache, so that of all the callers that miss a key, one queries."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass

from .._core import writes
from .._core.cache import NOTHING
from .._core.options import V
from .._core.outbox import Delivery
from .._core.page import read_page
from .._io.runtime import ASYNCIO
from .._shared.cache import BaseCache
from ..errors import Unavailable
from .connections import Connections


@dataclass(frozen=True)
class Cache(BaseCache[V]):
    """The options for one kind of value. `dataclasses.replace` makes a variant."""

    redis: Connections

    async def get_or_load(
        self, key: str, loader: Callable[[], Awaitable[V | None]], *, caller: str | None = None
    ) -> V | None:
        """The value, or None if there is no such row. Raises Unavailable, or what `loader` does."""
        value: V | None = self._core.find_locally(key)
        if value is NOTHING:
            value = await self._core.get(ASYNCIO, key, loader, caller, self.ttl_ms)
        return value

    async def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, V | None]]],
        *,
        caller: str | None = None,
    ) -> dict[str, V | Unavailable | None]:
        """Loads all the misses with one call of `loader`, then waits for other callers' loads."""
        return await read_page(ASYNCIO, self._core, keys, loader, caller)

    async def put(
        self, key: str, row: V | None, *, ttl_ms: int | None = None, tags: Iterable[str] = ()
    ) -> Delivery:
        """Voids a load that is under way. If Redis is down, an invalidation is queued instead."""
        return await writes.put(ASYNCIO, self._core, key, row, ttl_ms, tags)

    async def invalidate(
        self, *keys: str, soft_ms: int | None = None, lag_ms: int | None = None
    ) -> Delivery:
        """Call it after the commit, or inside `transaction()`. No load under way can undo it."""
        options = self.of_invalidation(soft_ms, lag_ms)
        return await writes.invalidate(ASYNCIO, self._core, keys, options)

    async def invalidate_tag(
        self, tag: str, *, soft_ms: int | None = None, lag_ms: int | None = None
    ) -> Delivery:
        options = self.of_invalidation(soft_ms, lag_ms)
        return await writes.invalidate_tag(ASYNCIO, self._core.client, tag, options)

    async def invalidate_prefix(
        self, prefix: str, *, soft_ms: int | None = None, lag_ms: int | None = None
    ) -> Delivery:
        """Scans every key of the server, so prefer a tag."""
        options = self.of_invalidation(soft_ms, lag_ms)
        return await writes.invalidate_prefix(ASYNCIO, self._core.client, prefix, options)
