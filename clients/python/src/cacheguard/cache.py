"""Reads through the cache, so that of all the callers that miss a key, one queries."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ._core import writes
from ._core.cache import NOTHING
from ._core.options import V
from ._core.outbox import Delivery
from ._core.page import read_page
from ._io.runtime import BLOCKING, drive
from ._shared.cache import BaseCache
from .connections import Connections
from .errors import Unavailable

__all__ = ["Cache", "Unavailable"]


@dataclass(frozen=True)
class Cache(BaseCache[V]):
    """The options for one kind of value. `dataclasses.replace` makes a variant."""

    redis: Connections

    def get_or_load(
        self, key: str, loader: Callable[[], V | None], *, caller: str | None = None
    ) -> V | None:
        """The value, or None if there is no such row. Raises Unavailable, or what `loader` does."""
        value: V | None = self._core.find_locally(key)
        if value is NOTHING:
            value = drive(self._core.get(BLOCKING, key, loader, caller, self.ttl_ms))
        return value

    def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, V | None]],
        *,
        caller: str | None = None,
    ) -> dict[str, V | Unavailable | None]:
        """Loads all the misses with one call of `loader`, then waits for other callers' loads."""
        return drive(read_page(BLOCKING, self._core, keys, loader, caller))

    def put(
        self, key: str, row: V | None, *, ttl_ms: int | None = None, tags: Iterable[str] = ()
    ) -> Delivery:
        """Voids a load that is under way. If Redis is down, an invalidation is queued instead."""
        return drive(writes.put(BLOCKING, self._core, key, row, ttl_ms, tags))

    def invalidate(
        self, *keys: str, soft_ms: int | None = None, lag_ms: int | None = None
    ) -> Delivery:
        """Call it after the commit, or inside `transaction()`. No load under way can undo it."""
        options = self.of_invalidation(soft_ms, lag_ms)
        return drive(writes.invalidate(BLOCKING, self._core, keys, options))

    def invalidate_tag(
        self, tag: str, *, soft_ms: int | None = None, lag_ms: int | None = None
    ) -> Delivery:
        options = self.of_invalidation(soft_ms, lag_ms)
        return drive(writes.invalidate_tag(BLOCKING, self._core.client, tag, options))

    def invalidate_prefix(
        self, prefix: str, *, soft_ms: int | None = None, lag_ms: int | None = None
    ) -> Delivery:
        """Scans every key of the server, so prefer a tag."""
        options = self.of_invalidation(soft_ms, lag_ms)
        return drive(writes.invalidate_prefix(BLOCKING, self._core.client, prefix, options))
