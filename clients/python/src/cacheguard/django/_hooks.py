"""Puts a guard under the application's own redis-py clients, whose code all still runs."""

import functools
from collections.abc import Callable
from typing import Any

from django.core.cache.backends.redis import RedisCacheClient

from . import _routed
from ._guard import Guard
from ._server import server_of
from ._settings import Settings


@functools.cache
def _guarded_client(kind: Any) -> type:
    """A subclass, since a function on the object would keep it and its connections alive."""

    def execute_command(client: Any, *words: Any, **options: Any) -> Any:
        guard = client.cacheguard
        if guard is None:
            return kind.execute_command(client, *words, **options)
        if guard.is_routed:
            return guard.execute(words, lambda: _routed.send(guard.server, words))
        return guard.execute(words, lambda: kind.execute_command(client, *words, **options))

    def pipeline(client: Any, *arguments: Any, **options: Any) -> Any:
        made = kind.pipeline(client, *arguments, **options)
        if client.cacheguard is not None:
            made.__class__, made.cacheguard = _guarded_pipeline(made.__class__), client.cacheguard
        return made

    # The application may make further clients of this class, which get no guard.
    own = {"execute_command": execute_command, "pipeline": pipeline, "cacheguard": None}
    return type(kind.__name__, (kind,), own)


@functools.cache
def _guarded_pipeline(kind: Any) -> type:
    def execute(pipeline: Any, *arguments: Any, **options: Any) -> Any:
        guard, commands = pipeline.cacheguard, [words for words, _ in pipeline.command_stack]

        def as_it_is() -> Any:
            if guard.is_routed:
                return [_routed.send(guard.server, words) for words in commands]
            return kind.execute(pipeline, *arguments, **options)

        try:
            return guard.execute_all(commands, as_it_is, is_watching=pipeline.watching)
        finally:
            pipeline.reset()

    return type(kind.__name__, (kind,), {"execute": execute})


def guard(client: Any, settings: Settings, primary: Callable[[], Any] | None = None) -> Any:
    """`primary` gives the client that writes, if this one is a replica's."""
    if hasattr(client, "connection_pool") and not hasattr(client, "cacheguard"):
        server = server_of((primary() if primary else client).connection_pool, settings)
        client.cacheguard = Guard(server, primary is not None, settings.urls is not None)
        if server.obstacle is None:
            client.__class__ = _guarded_client(client.__class__)
    return client


def _incr(own: Any, key: Any, delta: int) -> Any:
    client = own.get_client(key, write=True)
    left_ms = client.pttl(key)
    if left_ms == -2:
        raise ValueError(f"Key '{key}' not found.")
    count = client.incr(key, delta)
    if count == delta and left_ms >= 0 and client.pttl(key) == -1:
        # It may have expired in between, and so have come back without its TTL.
        client.pexpire(key, max(left_ms, 1))
    return count


@functools.cache
def _guarding(kind: Any) -> type:
    """For Django's own client, which makes a redis-py client for each command."""

    def get_client(client: Any, key: Any = None, *, write: bool = False) -> Any:
        made = kind.get_client(client, key, write=write)
        if write or len(client._servers) == 1 or client.cacheguard.urls:
            return guard(made, client.cacheguard)
        return guard(made, client.cacheguard, lambda: kind.get_client(client, key, write=True))

    own = {"incr": _incr} if kind.incr is RedisCacheClient.incr else {}
    return type(kind.__name__, (kind,), {"get_client": get_client, **own})


def guard_djangos(client: Any, settings: Settings) -> Any:
    client.__class__, client.cacheguard = _guarding(client.__class__), settings
    return client


@functools.cache
def _connecting(kind: Any) -> type:
    """For django-redis's client, which keeps a redis-py client for each server."""

    def connect(client: Any, index: int = 0) -> Any:
        primary = (lambda: client.get_client(write=True)) if index else None
        return guard(kind.connect(client, index), client.cacheguard, primary)

    return type(kind.__name__, (kind,), {"connect": connect})


def guard_django_redis(client: Any, settings: Settings) -> Any:
    client.__class__, client.cacheguard = _connecting(client.__class__), settings
    for early in (*shards_of(client), *filter(None, getattr(client, "_clients", ()))):
        guard(early, settings)
    return client


def shards_of(client: Any) -> list[Any]:
    return list(getattr(client, "_serverdict", {}).values())
