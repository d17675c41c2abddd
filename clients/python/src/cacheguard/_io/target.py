"""Where Redis is and how to log in, from a URL or from one of the application's own clients."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import redis
import redis.asyncio
from redis.connection import parse_url

#: A host and a port, or the path of a Unix socket and 0.
Address = tuple[str, int]
RedisClient = redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster

_SHARED_SETTINGS = {"db", "username", "password", "credential_provider", "client_name"}
_TLS_CLASSES = (redis.SSLConnection, redis.asyncio.SSLConnection)


@dataclass(frozen=True)
class Login:
    """Only these settings are taken over. Others, such as decoding, would alter our replies."""

    tls: bool
    settings: Mapping[str, Any] = field(repr=False)

    @classmethod
    def of(cls, options: Mapping[str, Any], kind: type | None = None) -> Self:
        kind = kind or options.get("connection_class") or redis.Connection
        tls = bool(options.get("ssl")) or issubclass(kind, _TLS_CLASSES)
        if kind.__module__.partition(".")[0] != "redis":
            raise ValueError(
                f"cacheguard opens connections of its own, so it can't use {kind.__name__}. "
                "Give a URL, with rediss:// for TLS"
            )
        of_tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
        if not tls and any(of_tls.values()):
            raise ValueError(f"{min(of_tls)} is set, but TLS is not: use a rediss:// URL")
        shared = {name: value for name, value in options.items() if name in _SHARED_SETTINGS}
        return cls(tls, shared | of_tls if tls else shared)

    def connection(self, face: Any, address: Address, timeout: float | None) -> Any:
        """`face` is redis or redis.asyncio. The connection opens when it is first used."""
        host, port = address
        settings = {**self.settings, "protocol": 3, "socket_timeout": timeout}
        if not port:
            return face.UnixDomainSocketConnection(path=host, **settings)
        if not self.tls:
            return face.Connection(host=host, port=port, **settings)
        return face.SSLConnection(host=host, port=port, **self.known_to(face, settings))

    @staticmethod
    def known_to(face: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The asyncio client lacks the OCSP settings. One that is in use is not dropped."""
        known = inspect.signature(face.SSLConnection).parameters
        return {
            name: value
            for name, value in settings.items()
            if value or name in known or not name.startswith("ssl_")
        }


@dataclass(frozen=True)
class Target:
    #: The server, some of a cluster's nodes, or the Sentinels.
    seeds: tuple[Address, ...]
    login: Login
    cluster: bool = False
    #: The name under which the Sentinels know the primary.
    sentinel: str | None = None
    sentinel_login: Login = field(default_factory=lambda: Login(False, {}))


def target_of(source: str | RedisClient, cluster: bool, sentinel: str | None) -> Target:
    if isinstance(source, str):
        return _of_urls(source, cluster, sentinel)
    if cluster or sentinel:
        raise ValueError("cluster and sentinel go with a URL: a client knows what it connects to")
    if isinstance(source, redis.RedisCluster | redis.asyncio.RedisCluster):
        client: Any = source
        seeds = [*client.nodes_manager.startup_nodes.values(), *client.get_nodes()]
        addresses = tuple(dict.fromkeys((node.host, int(node.port)) for node in seeds))
        return Target(addresses, Login.of(client.get_connection_kwargs()), cluster=True)
    if not isinstance(source, redis.Redis | redis.asyncio.Redis):
        raise TypeError(f"url must be a URL or a redis-py client, not a {type(source).__name__}")
    pool: Any = source.connection_pool
    login = Login.of(pool.connection_kwargs, pool.connection_class)
    if not hasattr(pool, "sentinel_manager"):
        return Target((_address_in(pool.connection_kwargs),), login)
    sentinels = [target_of(each, False, None) for each in pool.sentinel_manager.sentinels]
    addresses = tuple(each.seeds[0] for each in sentinels)
    return Target(addresses, login, False, pool.service_name, sentinels[0].login)


def _of_urls(text: str, cluster: bool, sentinel: str | None) -> Target:
    if cluster and sentinel:
        raise ValueError("a cluster has no Sentinels: give cluster or sentinel, not both")
    urls: list[dict[str, Any]] = [
        parse_url(url.rstrip(","))  # type: ignore[no-untyped-call]
        for url in text.split()
    ]
    if not urls or (len(urls) > 1 and not cluster and not sentinel):
        raise ValueError("give one URL, or with cluster or sentinel several, apart by spaces")
    first = urls[0]
    login = Login.of(first)
    if any(Login.of(url).tls != login.tls for url in urls):
        raise ValueError("the first URL's settings serve for all, so all or none must be rediss://")
    # The URL's user and database are the primary's. Sentinels have a login of their own.
    for_sentinels = {name: value for name, value in login.settings.items() if "ssl_" in name}
    for_sentinels |= {name: first.get(f"sentinel_{name}") for name in ("username", "password")}
    addresses = tuple(_address_in(url, 26379 if sentinel else 6379) for url in urls)
    return Target(addresses, login, cluster, sentinel, replace(login, settings=for_sentinels))


def _address_in(options: Mapping[str, Any], default_port: int = 6379) -> Address:
    if "path" in options:
        return options["path"], 0
    return options.get("host", "localhost"), int(options.get("port", default_port))
