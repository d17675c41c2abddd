"""Django's Redis back end, with a `get_or_set` that runs one query for each missing key."""

from collections.abc import Iterable
from typing import Any

from django.core.cache.backends.base import DEFAULT_TIMEOUT, default_key_func
from django.core.cache.backends.redis import RedisCache
from django.db.models import QuerySet
from django.utils.functional import Promise

from .._core.checks import check_several, check_tag
from .._core.outbox import Delivery
from .._core.stats import Stats
from .._io.runtime import ASYNCIO, BLOCKING, Runtime, drive
from ._settings import store_for


def check_keys(keys: Iterable[Any]) -> None:
    """Django makes a key of any object's text, so a list would invalidate nothing."""
    for key in keys:
        if isinstance(key, Iterable) and not isinstance(key, str | bytes | tuple | Promise):
            raise TypeError("give each key as an argument of its own, as with *keys")


class CacheguardCache(RedisCache):
    """It takes the stock back end's settings, and its own under "CACHEGUARD"."""

    def __init__(self, server: Any, params: Any) -> None:
        super().__init__(server, params)
        stock: Any = self
        self._store = store_for(stock._servers, params, lambda: stock._cache)

    @property
    def stats(self) -> Stats:
        return self._store.core.stats

    def _key(self, key: Any, version: int | None) -> str:
        return self.make_and_validate_key(key, version=version)

    def _seconds(self, timeout: Any) -> Any:
        return self.get_backend_timeout(timeout)

    def get_or_set(
        self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> Any:
        return drive(self._get_or_set(BLOCKING, key, default, timeout, version))

    async def aget_or_set(
        self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> Any:
        """`default` may be an async function."""
        return await self._get_or_set(ASYNCIO, key, default, timeout, version)

    async def _get_or_set(
        self, io: Runtime, key: Any, default: Any, timeout: Any, version: int | None
    ) -> Any:
        key, seconds = self._key(key, version), self._seconds(timeout)
        if seconds != 0 and not self._store.core.options.passive:
            if callable(default):
                return await self._store.get_or_set(io, key, default, seconds)
            if isinstance(default, QuerySet):
                return await self._store.get_or_set(io, key, lambda: default, seconds)
        return await self._store.get_or_add(io, key, default, seconds)

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        return drive(self._store.get(BLOCKING, self._key(key, version), default))

    async def aget(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        return await self._store.get(ASYNCIO, self._key(key, version), default)

    def get_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        return drive(self._get_many(BLOCKING, keys, version))

    async def aget_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        return await self._get_many(ASYNCIO, keys, version)

    async def _get_many(
        self, io: Runtime, keys: Iterable[Any], version: int | None
    ) -> dict[Any, Any]:
        names = {self._key(key, version): key for key in keys}
        found = await self._store.get_many(io, list(names))
        return {names[key]: value for key, value in found.items()}

    def has_key(self, key: Any, version: int | None = None) -> bool:
        return drive(self._store.has_key(BLOCKING, self._key(key, version)))

    async def ahas_key(self, key: Any, version: int | None = None) -> bool:
        return await self._store.has_key(ASYNCIO, self._key(key, version))

    def set(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> None:
        drive(self._set_many(BLOCKING, {key: value}, timeout, version))

    async def aset(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> None:
        await self._set_many(ASYNCIO, {key: value}, timeout, version)

    def set_many(
        self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        return drive(self._set_many(BLOCKING, data, timeout, version))

    async def aset_many(
        self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        return await self._set_many(ASYNCIO, data, timeout, version)

    async def _set_many(
        self, io: Runtime, data: dict[Any, Any], timeout: Any, version: int | None
    ) -> list[Any]:
        values = {self._key(key, version): value for key, value in data.items()}
        return [] if await self._store.set_many(io, values, self._seconds(timeout)) else list(data)

    def add(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> bool:
        key, seconds = self._key(key, version), self._seconds(timeout)
        return drive(self._store.add(BLOCKING, key, value, seconds))

    async def aadd(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> bool:
        key, seconds = self._key(key, version), self._seconds(timeout)
        return await self._store.add(ASYNCIO, key, value, seconds)

    def touch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        return drive(self._store.touch(BLOCKING, self._key(key, version), self._seconds(timeout)))

    async def atouch(
        self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> bool:
        return await self._store.touch(ASYNCIO, self._key(key, version), self._seconds(timeout))

    def incr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        return drive(self._store.incr(BLOCKING, self._key(key, version), delta))

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        return await self._store.incr(ASYNCIO, self._key(key, version), delta)

    def delete(self, key: Any, version: int | None = None) -> bool:
        return drive(self._store.delete(BLOCKING, self._key(key, version)))

    async def adelete(self, key: Any, version: int | None = None) -> bool:
        return await self._store.delete(ASYNCIO, self._key(key, version))

    def delete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        drive(self._store.delete_many(BLOCKING, [self._key(key, version) for key in keys]))

    async def adelete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        await self._store.delete_many(ASYNCIO, [self._key(key, version) for key in keys])

    def clear(self) -> Any:
        """Removes this cache's keys, of every version. Locks and filters stay."""
        return drive(self._store.clear(BLOCKING, self._prefix()))

    async def aclear(self) -> Any:
        return await self._store.clear(ASYNCIO, self._prefix())

    def _prefix(self) -> str:
        """Nothing is known of the keys that another function makes."""
        return f"{self.key_prefix}:" if self.key_func is default_key_func else ""

    def invalidate(
        self, *keys: Any, tags: Iterable[str] = (), version: int | None = None
    ) -> Delivery:
        """Unlike `delete`, it doesn't raise while Redis is down, and says that it was queued."""
        return drive(self._invalidate(BLOCKING, keys, tags, version))

    async def ainvalidate(
        self, *keys: Any, tags: Iterable[str] = (), version: int | None = None
    ) -> Delivery:
        return await self._invalidate(ASYNCIO, keys, tags, version)

    async def _invalidate(
        self, io: Runtime, keys: Iterable[Any], tags: Iterable[str], version: int | None
    ) -> Delivery:
        check_several("tags", tags)
        check_keys(keys)
        names = [self._key(key, version) for key in keys]
        return await self._store.invalidate(io, names, [check_tag(tag) for tag in tags])
