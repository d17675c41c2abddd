"""What a Cache has whether or not it is awaited."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar, overload

from .._core.cache import CacheCore
from .._core.checks import check_whole
from .._core.options import Options, V
from .._core.stats import Stats
from .call_keys import KeyOf
from .connections import BaseConnections
from .decorator import Cached, Decorator, decorate

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, kw_only=True)
class BaseCache(Options[V]):
    redis: BaseConnections = field(kw_only=False)
    _core: CacheCore[V] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.redis, BaseConnections):
            raise TypeError("a cache takes a Connections: use Cache(Connections(your_client), ...)")
        self.check()
        object.__setattr__(self, "_core", CacheCore(self.redis._client, self))

    @property
    def stats(self) -> Stats:
        return self._core.stats

    @overload
    def cached(self, key: str | None = None, /, *, ttl_ms: int | None = None) -> Decorator: ...
    @overload
    def cached(self, /, *, key: KeyOf, ttl_ms: int | None = None) -> Decorator: ...
    @overload
    def cached(self, function: Callable[P, R], /) -> Cached[P, R]: ...
    def cached(
        self, first: Any = None, /, *, key: KeyOf | None = None, ttl_ms: int | None = None
    ) -> Any:
        """Decorates a function, sync or async, so that its results go through this cache.

        The key is a template such as "goods:{id}", or a function of the same arguments. Without
        one it is made from the function's name and its arguments.
        """
        if ttl_ms is not None:
            check_whole(1, ttl_ms=ttl_ms)
        ttl_ms = ttl_ms or self.ttl_ms
        if callable(first):
            return decorate(self._core, first, key, ttl_ms)
        return lambda function: decorate(self._core, function, key or first, ttl_ms)
