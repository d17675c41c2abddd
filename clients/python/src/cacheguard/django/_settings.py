"""From a cache's settings to its Store, which a process's threads and tasks share."""

import inspect
import threading
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import redis
from django import db
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from .._core.cache import CacheCore
from .._core.options import Options
from .._io.target import Login
from ..connections import Connections
from ._store import Store

_OF_CONNECTIONS = set(inspect.signature(Connections).parameters) - {"url"}
_OF_CACHE = {field.name for field in fields(Options)} - {"ttl_ms", "null_ttl_ms", "codec"}
_DATABASE_FAULTS = (db.OperationalError, db.InterfaceError, ConnectionError, TimeoutError)
_REDIS_PYS: dict[str, tuple[type, ...]] = {
    "pool_class": (redis.ConnectionPool, redis.BlockingConnectionPool),
    "connection_class": (redis.Connection, redis.SSLConnection, redis.UnixDomainSocketConnection),
    "redis_connect_func": (),
}

_stores: dict[str, Store] = {}
_mutex = threading.Lock()


def own_connections(options: Mapping[str, Any]) -> str | None:
    """The option, if any, by which the application's code chooses a server, database or login."""
    for name, known in _REDIS_PYS.items():
        chosen = options.get(name)
        if chosen and (import_string(chosen) if isinstance(chosen, str) else chosen) not in known:
            return name
    return None


def store_for(stock: Any, params: Mapping[str, Any], options: Mapping[str, Any]) -> Store:
    """`stock` is Django's own client, which knows what LOCATION and OPTIONS mean."""
    settings = params.get("CACHEGUARD", {})
    # A store sees only bytes, and a serializer may be a new object each time.
    shared = {name: value for name, value in options.items() if name != "serializer"}
    identity = repr((stock._servers, shared, params.get("KEY_PREFIX"), settings))
    if identity not in _stores:
        with _mutex:
            if identity not in _stores:
                try:
                    _stores[identity] = _store(stock, settings)
                except (TypeError, ValueError) as error:
                    raise ImproperlyConfigured(f"In this cache's settings, {error}") from error
    return _stores[identity]


def _store(stock: Any, settings: Mapping[str, Any]) -> Store:
    settings = {name.lower(): value for name, value in settings.items()}
    if unknown := settings.keys() - _OF_CONNECTIONS - _OF_CACHE:
        known = ", ".join(sorted(_OF_CONNECTIONS | _OF_CACHE))
        raise ValueError(f"CACHEGUARD has {min(unknown)!r}, which is not one of: {known}")
    if stock._pool_options.get("decode_responses"):
        raise ValueError("decode_responses is set, but pickled values are not text")
    defaults: dict[str, Any] = {
        "is_failure": lambda error: isinstance(error, _DATABASE_FAULTS),
        # Another thread would open a database connection that Django never closes.
        "refresh_in_background": False,
    }
    chosen = {name: settings[name] for name in settings.keys() & _OF_CACHE}
    options: Options[bytes] = Options(ttl_ms=None, **defaults | chosen)
    options.check()

    limits = {name: settings[name] for name in settings.keys() & _OF_CONNECTIONS}
    if seconds := stock._pool_options.get("socket_timeout"):
        limits.setdefault("timeout_ms", max(1, round(seconds * 1000)))
    sources: list[Any] = [" ".join(stock._servers)]
    if not limits.get("cluster") and not limits.get("sentinel"):
        pools = (stock._pool_class.from_url(url, **stock._pool_options) for url in stock._servers)
        sources = [redis.Redis(connection_pool=pool) for pool in pools]
    elif (login := Login.of(stock._pool_options)).tls or login.settings:
        what = "TLS" if login.tls else repr(min(login.settings))
        raise ValueError(f"with cluster or sentinel, {what} goes in LOCATION, not OPTIONS")
    primary, *replicas = (
        CacheCore(Connections(source, **limits)._client, options) for source in sources
    )
    return Store(primary, replicas)
