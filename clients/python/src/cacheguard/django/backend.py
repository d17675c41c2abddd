"""The application's own Redis back end, with a guard under it.

All its code still runs, where it always did. Only the commands that it hands to redis-py change.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache, default_key_func
from django.core.cache.backends.redis import RedisCache
from django.utils.functional import cached_property
from redis import exceptions

from .._core import plain
from .._core.invalidation import PrefixLetter
from .._core.outbox import Delivery
from .._core.stats import Stats
from .._io.commands import is_outage
from .._io.runtime import ANY_LOOP, BLOCKING, drive
from . import _hooks
from ._get_or_set import GetOrSet
from ._intents import Clearing, within
from ._invalidation import invalidation
from ._server import Server
from ._settings import settings_of
from ._work import Work

if TYPE_CHECKING:
    _Backend = BaseCache
else:
    _Backend = object


def _overridden(kind: type, *names: str) -> bool:
    """It looks only at the application's classes, so a tracer that patches others doesn't count."""
    known = ("django", "django_redis", "cacheguard", "builtins", "typing")
    own = [each for each in kind.__mro__ if each.__module__.partition(".")[0] not in known]
    return any(name in vars(each) for each in own for name in names)


class CacheguardMixin(_Backend):
    """Put it first among the bases of a subclass of Django's or django-redis's Redis back end.

    It takes that back end's settings, and its own under "CACHEGUARD".
    """

    def __init__(self, server: Any, params: Any) -> None:
        super().__init__(server, params)  # type: ignore[call-arg]
        urls = vars(self)["_servers"] if isinstance(self, RedisCache) else None
        self._settings = settings_of(params, server, urls)

    @cached_property
    def _cache(self) -> Any:
        return _hooks.guard_djangos(super()._cache, self._settings)  # type: ignore[misc]

    @property
    def client(self) -> Any:
        own = super().client  # type: ignore[misc]
        return own if "cacheguard" in vars(own) else _hooks.guard_django_redis(own, self._settings)

    def _has_stock_keys(self) -> bool:
        names = "make_key", "make_and_validate_key", "key_prefix", "version"
        return self.key_func is default_key_func and not _overridden(type(self), *names)

    @cached_property
    def _reads_one_key(self) -> bool:
        """Code of the application's may read another first, such as a generation's."""
        is_usual = self._has_stock_keys() and isinstance(self.key_prefix, str)
        return is_usual and not _overridden(type(self), "get", "aget")

    @cached_property
    def _own_methods(self) -> set[str]:
        """Those that a class under the mixin has replaced, and that must therefore run."""
        classes = type(self).__mro__
        under = classes[classes.index(CacheguardMixin) + 1 : classes.index(BaseCache)]
        return {name for name in ("get_or_set", "aget_or_set") for it in under if name in vars(it)}

    def _primaries(self) -> list[Server | None]:
        """None stands for a client that isn't redis-py's for one server."""
        if isinstance(self, RedisCache):
            clients = [self._cache.get_client(None, write=True)]
        else:
            clients = _hooks.shards_of(self.client) or [self.client.get_client(write=True)]
        return [it.cacheguard.server if getattr(it, "cacheguard", None) else None for it in clients]

    def _servers_on(self) -> list[Server]:
        return [server for server in self._primaries() if server and server.may_be_on()]

    def _keeps(self, timeout: Any) -> bool:
        if isinstance(self, RedisCache):
            return self.get_backend_timeout(timeout) != 0
        timeout = self.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        return timeout is None or bool(timeout >= 0.001)

    def _rides_out(self, error: Exception) -> bool:
        return self._settings.options.on_outage == "load" and is_outage(error)

    @property
    def stats(self) -> Stats:
        return next((server.core.stats for server in self._servers_on()), Stats())

    def get_or_set(
        self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> Any:
        if "get_or_set" in self._own_methods:
            return super().get_or_set(key, default, timeout, version)
        call = GetOrSet(BLOCKING, self, key, timeout, version)
        return drive(call.run(default, self._keeps(timeout)))

    async def aget_or_set(
        self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> Any:
        """`default` may be an async function."""
        if "aget_or_set" in self._own_methods:
            return await super().aget_or_set(key, default, timeout, version)
        call = GetOrSet(ANY_LOOP, self, key, timeout, version)
        return await call.run(default, self._keeps(timeout))

    @property
    def delete_pattern(self) -> Callable[..., Any]:
        """A property, so that it is missing where the back end has none."""
        own = super().delete_pattern  # type: ignore[misc]
        return lambda *it, **named: drive(within(BLOCKING, Clearing(), lambda: own(*it, **named)))

    def invalidate(
        self, *keys: Any, tags: Iterable[str] = (), version: int | None = None
    ) -> Delivery:
        """Unlike `delete`, it doesn't raise while Redis is down, and says that it was queued."""
        return invalidation(self, keys, tags, version)()

    async def ainvalidate(
        self, *keys: Any, tags: Iterable[str] = (), version: int | None = None
    ) -> Delivery:
        return await sync_to_async(self.invalidate)(*keys, tags=tags, version=version)


class CacheguardCache(CacheguardMixin, RedisCache):
    """Django's own Redis back end."""

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        """Django's own reads and then writes, which loses counts and the TTL."""
        if not _overridden(type(self), "get", "set", "aget", "aset"):
            # Unless Redis can't count on the value, as on a float.
            with suppress(exceptions.ResponseError):
                return await sync_to_async(self.incr)(key, delta, version)
        return await super().aincr(key, delta, version)

    def clear(self) -> Any:
        """Removes this cache's keys, of every version. Locks and filters stay."""
        if not (servers := self._servers_on()):
            return super().clear()
        (server,) = servers
        options = server.core.options.of_invalidation(0, None)
        # Nothing is known of the keys that the application makes.
        letter = PrefixLetter(f"{self.key_prefix}:" if self._has_stock_keys() else "", options)
        with Work().entered():
            server.check(drive(server.client.post(BLOCKING, [letter])))
            plain.note_clear(server.client, letter)
        return True
