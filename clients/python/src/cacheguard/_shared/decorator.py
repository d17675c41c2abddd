"""Sends a function's calls through a cache."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from .._core import writes
from .._core.cache import NOTHING, CacheCore
from .._core.outbox import Delivery
from .._io.runtime import ASYNCIO, BLOCKING, Runtime, drive
from .call_keys import KeyOf, key_maker

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Cached(Protocol[P, R_co]):
    """For a method, call `key` and `invalidate` through its class, and pass the object too."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def key(self, *args: P.args, **kwargs: P.kwargs) -> str: ...

    @overload
    def invalidate(  # type: ignore[overload-overlap]
        self: "Cached[P, Awaitable[Any]]", *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, Delivery]: ...
    @overload
    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> Delivery: ...

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "Cached[Concatenate[Any, Q], R]", instance: object, owner: type, /
    ) -> Callable[Q, R]: ...


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Cached[P, R]: ...


def decorate(
    cache: CacheCore[Any], function: Callable[..., Any], key: KeyOf | None, ttl_ms: int | None
) -> Any:
    """Gives a true function, since frameworks look at one to tell whether to await it."""
    key_of = key_maker(function, key)

    def invalidate(io: Runtime, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Delivery]:
        options = cache.options.of_invalidation(None, None)
        return writes.invalidate(io, cache, [key_of(*args, **kwargs)], options)

    def call(*args: Any, **kwargs: Any) -> Any:
        name = key_of(*args, **kwargs)
        if (value := cache.find_locally(name)) is not NOTHING:
            return value
        return drive(cache.get(BLOCKING, name, lambda: function(*args, **kwargs), None, ttl_ms))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        name = key_of(*args, **kwargs)
        if (value := cache.find_locally(name)) is not NOTHING:
            return value
        return await cache.get(ASYNCIO, name, lambda: function(*args, **kwargs), None, ttl_ms)

    wrapper: Any
    if inspect.iscoroutinefunction(function):
        wrapper = functools.wraps(function)(call_async)
        wrapper.invalidate = functools.partial(invalidate, ASYNCIO)
    else:
        wrapper = functools.wraps(function)(call)
        wrapper.invalidate = lambda *args, **kwargs: drive(invalidate(BLOCKING, *args, **kwargs))
    wrapper.key = key_of
    return wrapper
