"""What a cache's "CACHEGUARD" setting says."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from django import db
from django.core.exceptions import ImproperlyConfigured
from redis.connection import parse_url

from .._core.options import Options
from .._io.target import Login
from ..connections import Connections

_OF_CONNECTIONS = set(inspect.signature(Connections).parameters) - {"url"}
_OF_CACHE = {field.name for field in fields(Options)} - {"ttl_ms", "null_ttl_ms", "codec"}
_DATABASE_FAULTS = (db.OperationalError, db.InterfaceError, ConnectionError, TimeoutError)

_known: dict[str, "Settings"] = {}


@dataclass(frozen=True)
class Settings:
    identity: str
    options: Options[bytes]
    limits: dict[str, Any]
    #: Those of a cluster or of Sentinels, which Django's own client can't reach.
    urls: str | None

    def within(self, seconds: float | None) -> Self:
        """With the application's own time-out, unless it has one."""
        own = {"timeout_ms": max(1, round(seconds * 1000))} if seconds else {}
        return replace(self, limits=own | self.limits)


def settings_of(params: Mapping[str, Any], location: Any, urls: list[str] | None) -> Settings:
    """`urls` is None unless the back end is Django's own."""
    # Our connections see only bytes, and a serializer may be a new object each time.
    options = {name: it for name, it in params.get("OPTIONS", {}).items() if name != "serializer"}
    # A lazy prefix is a tenant's.
    prefix = params.get("KEY_PREFIX") if isinstance(params.get("KEY_PREFIX"), str) else None
    identity = repr((location, options, prefix, params.get("CACHEGUARD"), urls is None))
    if identity not in _known:
        try:
            _known[identity] = _read(identity, params.get("CACHEGUARD", {}), options, urls)
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"In this cache's settings, {error}") from error
    return _known[identity]


def _read(
    identity: str, own: Mapping[str, Any], stock: dict[str, Any], urls: list[str] | None
) -> Settings:
    own = {name.lower(): value for name, value in own.items()}
    if unknown := own.keys() - _OF_CONNECTIONS - _OF_CACHE:
        known = ", ".join(sorted(_OF_CONNECTIONS | _OF_CACHE))
        raise ValueError(f"CACHEGUARD has {min(unknown)!r}, which is not one of: {known}")
    defaults: dict[str, Any] = {
        "is_failure": lambda error: isinstance(error, _DATABASE_FAULTS),
        # Another thread would open a database connection that Django never closes.
        "refresh_in_background": False,
    }
    chosen = {name: own[name] for name in own.keys() & _OF_CACHE}
    options: Options[bytes] = Options(ttl_ms=None, **defaults | chosen)
    options.check()
    limits = {name: own[name] for name in own.keys() & _OF_CONNECTIONS}
    is_routed = limits.get("cluster") or limits.get("sentinel")
    if urls is None and is_routed:
        raise ValueError("cluster and sentinel go with CacheguardCache: django-redis has its own")
    if urls is not None and (foreign := [name for name in stock if name.isupper()]):
        raise ValueError(f"{foreign[0]} is django-redis's option: use CacheguardRedisCache")
    settings = Settings(identity, options, limits, " ".join(urls) if urls and is_routed else None)
    # It connects to nothing, and refuses a wrong limit.
    Connections(settings.urls or "redis://", **limits).close()
    for url in " ".join(urls or ()).split():
        Login.of(stock | parse_url(url))  # type: ignore[no-untyped-call]
    if not is_routed:
        return settings
    if (login := Login.of(stock)).tls or login.settings:
        what = "TLS" if login.tls else repr(min(login.settings))
        raise ValueError(f"with cluster or sentinel, {what} goes in LOCATION, not OPTIONS")
    return settings.within(stock.get("socket_timeout"))
