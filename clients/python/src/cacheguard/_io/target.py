"""Where Redis is and how to log in, from a URL or from one of the application's own clients."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import redis
import redis.asyncio
from redis.connection import parse_url

#: A host and a port, or the path of a Unix socket and 0.
Address = tuple[str, int]
RedisClient = redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster

_TAKEN = {"db", "username", "password", "credential_provider", "client_name", "protocol"}
_TAKEN |= {"socket_keepalive", "socket_keepalive_options", "redis_connect_func"}
_TLS_CLASSES = (redis.SSLConnection, redis.asyncio.SSLConnection)


def _parameters(*kinds: type) -> set[str]:
    return {name for kind in kinds for name in inspect.signature(kind).parameters}


def _is_redis_pys(code: object) -> bool:
    return getattr(code, "__module__", "").partition(".")[0] == "redis"


@dataclass(frozen=True)
class Login:
    """Settings such as decoding and retries are left out, since they would alter our replies."""

    tls: bool
    settings: Mapping[str, Any] = field(repr=False)
    #: The application's own connection class, if it has one.
    kind: type | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], kind: type | None = None) -> Self:
        kind = kind or options.get("connection_class") or redis.Connection
        tls = bool(options.get("ssl")) or issubclass(kind, _TLS_CLASSES)
        of_tls = {name for name in options if name.startswith("ssl_")}
        taken = _TAKEN | of_tls if tls else _TAKEN
        if not _is_redis_pys(kind):
            taken = taken | options.keys() - _parameters(*filter(_is_redis_pys, kind.__mro__))
        elif not tls and any(options[name] for name in of_tls):
            raise ValueError(f"{min(of_tls)} is set, but TLS is not: use a rediss:// URL")
        settings = {name: options[name] for name in taken if options.get(name) is not None}
        return cls(tls, settings, None if _is_redis_pys(kind) else kind)

    @property
    def runs_own_code(self) -> bool:
        """Such code is written either for threads or for an event loop."""
        return self.kind is not None or "redis_connect_func" in self.settings

    def connection(self, face: Any, address: Address, timeout: float | None, **more: Any) -> Any:
        """`face` is redis or redis.asyncio. The connection opens when it is first used."""
        host, port = address
        more |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        if not port:
            return (self.kind or face.UnixDomainSocketConnection)(
                path=host, **{**self.settings, **more}
            )
        kind = face.SSLConnection if self.tls else face.Connection
        # The asyncio client lacks the OCSP settings. One that is in use is not dropped.
        known = _parameters(kind)
        settings = {
            name: value
            for name, value in self.settings.items()
            if value or name in known or not name.startswith("ssl_")
        }
        return (self.kind or kind)(host=host, port=port, **settings | more)


@dataclass(frozen=True)
class Target:
    #: The server, some of a cluster's nodes, or the Sentinels.
    seeds: tuple[Address, ...]
    login: Login
    cluster: bool = False
    #: The name under which the Sentinels know the primary.
    sentinel: str | None = None
    sentinel_login: Login = field(default_factory=lambda: Login(False, {}))
    #: From the address that a server announces to the one at which it is reached.
    remap: Callable[[Address], Address] = lambda address: address


def target_of(source: str | RedisClient, cluster: bool, sentinel: str | None) -> Target:
    if isinstance(source, str):
        return _of_urls(source, cluster, sentinel)
    if cluster or sentinel:
        raise ValueError("cluster and sentinel go with a URL: a client knows what it connects to")
    if not isinstance(source, RedisClient):
        raise TypeError(f"url must be a URL or a redis-py client, not a {type(source).__name__}")
    is_cluster = isinstance(source, redis.RedisCluster | redis.asyncio.RedisCluster)
    target = _of_cluster(source) if is_cluster else _of_pool(source)
    if target.login.runs_own_code and not isinstance(source, redis.Redis | redis.RedisCluster):
        raise ValueError(
            "cacheguard connects from threads too, so it can't use an asyncio client's own "
            "connection_class or redis_connect_func. Give it a blocking client, or a URL"
        )
    return target


def _of_cluster(client: Any) -> Target:
    nodes = [*client.nodes_manager.startup_nodes.values(), *client.get_nodes()]
    seeds = tuple(dict.fromkeys((node.host, int(node.port)) for node in nodes))
    # The client has put a function of its own in the place of the application's.
    own = {
        "redis_connect_func": getattr(client, "user_on_connect_func", None) and client.on_connect
    }
    login = Login.of(client.get_connection_kwargs() | own)
    return Target(
        seeds, login, cluster=True, remap=client.nodes_manager.address_remap or Target.remap
    )


def _of_pool(client: Any) -> Target:
    pool = client.connection_pool
    login = Login.of(pool.connection_kwargs, pool.connection_class)
    if not hasattr(pool, "sentinel_manager"):
        return Target((_address_in(pool.connection_kwargs),), login)
    sentinels = [_of_pool(each) for each in pool.sentinel_manager.sentinels]
    seeds = tuple(each.seeds[0] for each in sentinels)
    host = getattr(pool.sentinel_manager, "_force_master_ip", None)
    return Target(
        seeds,
        login,
        False,
        pool.service_name,
        sentinels[0].login,
        lambda it: (host or it[0], it[1]),
    )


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
