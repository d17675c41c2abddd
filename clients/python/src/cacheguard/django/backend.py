"""Django's Redis back end, with a `get_or_set` that runs one query for each missing key.

Django's own methods still make each key, on the thread where they always have, and hand it to
`ProtectedClient`.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache, default_key_func
from django.core.cache.backends.dummy import DummyCache
from django.core.cache.backends.redis import RedisCache, RedisCacheClient
from django.db.models import QuerySet
from django.utils.functional import Promise, cached_property
from redis import exceptions

from .._core.cache import NOTHING
from .._core.checks import check_several, check_tag
from .._core.controls import Controls
from .._core.outbox import Delivery
from .._core.stats import Stats
from .._io.background import log
from .._io.runtime import ASYNCIO, BLOCKING, Runtime, drive
from ._client import ProtectedClient
from ._settings import own_connections

# The stock `get_or_set` and `cache_page` go through these, and a load under a lease would not.
_BYPASSED = ("get", "add", "set", "aget", "aadd")


def _check_keys(keys: Iterable[Any]) -> None:
    """Django makes a key of any object's text, so a list would invalidate nothing."""
    for key in keys:
        if isinstance(key, Iterable) and not isinstance(key, str | bytes | tuple | Promise):
            raise TypeError("give each key as an argument of its own, as with *keys")


def _overridden(backend: object, *names: str) -> str | None:
    """It looks only at the application's classes, so a tracer that patches ours doesn't count."""
    own = [each for each in type(backend).__mro__ if each not in CacheguardCache.__mro__]
    return next((name for name in names if any(name in vars(each) for each in own)), None)


@functools.cache
def _warn_once(kind: Any, reason: str, *_culprit: object) -> None:
    log.warning("cacheguard doesn't protect a %s, since %s", kind.__name__, reason)


class CacheguardCache(RedisCache):
    """It takes the stock back end's settings, and its own under "CACHEGUARD"."""

    _class: Any
    _options: dict[str, Any]
    _servers: list[str]

    def __init__(self, server: Any, params: Any) -> None:
        super().__init__(server, params)
        self._params = params
        # A subclass may go on to change its options. Otherwise bad ones can be refused at start.
        if type(self) is CacheguardCache:
            _ = self._guarded

    @cached_property
    def _cache(self) -> Any:
        if self._class is not RedisCacheClient:
            self._warn("it has a client class of its own")
        elif option := own_connections(self._options):
            reason = f"its {option} is the application's own"
            self._warn(reason, self._options[option])
        else:
            return ProtectedClient(self._params, self._servers, **self._options)
        return self._class(self._servers, **self._options)

    @cached_property
    def _guarded(self) -> ProtectedClient | None:
        """None if loads must take the stock way, so that the application's own code runs."""
        if not isinstance(self._cache, ProtectedClient):
            return None
        if name := _overridden(self, *_BYPASSED):
            self._warn(f"it overrides {name}")
            return None
        return self._cache

    @cached_property
    def stats(self) -> Stats:
        return self._cache.store.core.stats if isinstance(self._cache, ProtectedClient) else Stats()

    def _warn(self, reason: str, *culprit: Any) -> None:
        kind: Any = type(self)
        _warn_once(kind, reason, *culprit)

    def _has_stock_keys(self) -> bool:
        return self.key_func is default_key_func and not _overridden(
            self, "make_key", "make_and_validate_key", "key_prefix", "version"
        )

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
        client, has_query = self._guarded, callable(default) or isinstance(default, QuerySet)
        if client is None or not has_query:
            return await self._get_or_add(io, key, default, timeout, version)

        def place() -> tuple[str, Any]:
            return self.make_and_validate_key(key, version), self.get_backend_timeout(timeout)

        # Django makes keys on the request's thread, where a key function or a lazy prefix can find
        # the tenant.
        is_own = (
            type(self) is not CacheguardCache
            or self.key_func is not default_key_func
            or type(self.key_prefix) is not str
        )
        name, seconds = await sync_to_async(place)() if is_own and io is ASYNCIO else place()
        if seconds == 0:
            return await self._get_or_add(io, key, default, timeout, version)
        loader = default if callable(default) else lambda: default
        return await client.get_or_set(io, name, loader, seconds)

    async def _get_or_add(
        self, io: Runtime, key: Any, default: Any, timeout: Any, version: int | None
    ) -> Any:
        """Django's own steps, without a lease. The loader still has its say."""
        get: Callable[..., Any] = self.aget if io is ASYNCIO else self.get
        add: Callable[..., Any] = self.aadd if io is ASYNCIO else self.add
        if (value := await io.call(lambda: get(key, NOTHING, version=version))) is not NOTHING:
            return value
        controls = Controls()
        with controls.running():
            value = await io.call(default) if callable(default) else default
        if not controls.is_cacheable(key):
            return value
        if (ttl_ms := controls.ttl_of(key)) and self.get_backend_timeout(timeout) != 0:
            timeout = ttl_ms // 1000
        try:
            await io.call(lambda: add(key, value, timeout=timeout, version=version))
        except exceptions.RedisError as error:
            client = self._cache
            if not (
                isinstance(client, ProtectedClient)
                and client.store.core.reader.loads_despite(error)
            ):
                raise
        return await io.call(lambda: get(key, value, version=version))

    def set_many(
        self, data: dict[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        """Gives the keys that were not stored because Redis is down."""
        if not data or not isinstance(self._cache, ProtectedClient):
            return super().set_many(data, timeout, version)
        values = {self.make_and_validate_key(key, version): value for key, value in data.items()}
        return [] if self._cache.set_many(values, self.get_backend_timeout(timeout)) else list(data)

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        """Django's own reads and then writes, which loses counts and the TTL."""
        if self._guarded is None:
            return await super().aincr(key, delta, version)
        return await sync_to_async(self.incr)(key, delta, version)

    def clear(self) -> Any:
        """Removes this cache's keys, of every version. Locks and filters stay."""
        if not isinstance(self._cache, ProtectedClient):
            return super().clear()
        # Nothing is known of the keys that the application makes.
        prefix = f"{self.key_prefix}:" if self._has_stock_keys() else ""
        return drive(self._cache.store.clear(BLOCKING, prefix))

    def invalidate(
        self, *keys: Any, tags: Iterable[str] = (), version: int | None = None
    ) -> Delivery:
        """Unlike `delete`, it doesn't raise while Redis is down, and says that it was queued."""
        return invalidation(self, keys, tags, version)()

    async def ainvalidate(
        self, *keys: Any, tags: Iterable[str] = (), version: int | None = None
    ) -> Delivery:
        return await sync_to_async(self.invalidate)(*keys, tags=tags, version=version)


def invalidation(
    backend: BaseCache, keys: Sequence[Any], tags: Iterable[str], version: int | None
) -> Callable[[], Delivery]:
    """Checks and makes the keys now, since the tenant may be another by the commit."""
    check_several("tags", tags)
    _check_keys(keys)
    checked = [check_tag(tag) for tag in tags]
    client = backend._guarded if isinstance(backend, CacheguardCache) else None
    if client is not None:
        names = [backend.make_and_validate_key(key, version) for key in keys]
        return lambda: drive(client.store.invalidate(BLOCKING, names, checked))
    if checked and not isinstance(backend, DummyCache):
        raise TypeError(
            f"This {type(backend).__name__} stores no tags, so it can't invalidate by one. "
            "Name the keys, or use a cache that cacheguard protects"
        )

    def delete() -> Delivery:
        backend.delete_many(keys, version=version)
        return Delivery.SENT

    return delete
