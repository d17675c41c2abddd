"""The settings of a Connections, and the redis-py client behind its `send`."""

from collections.abc import Sequence
from typing import Any

import redis.asyncio

from .._core.checks import check_whole
from .._core.client import Client, Limits
from .._io.commands import Argument
from .._io.target import RedisClient, Target, target_of

# A thread uses one connection at a time, and redis-py's default fails the 101st thread.
_MOST_CONNECTIONS = 10_000


class BaseConnections:
    #: redis or redis.asyncio.
    _face: Any

    def __init__(
        self,
        url: str | RedisClient,
        *,
        cluster: bool = False,
        sentinel: str | None = None,
        timeout_ms: int = 5_000,
        max_waiters: int = 100,
        max_refreshes: int = 8,
        max_outage_loads: int = 4,
        max_queued: int = 10_000,
    ) -> None:
        """Nothing connects until it is first used.

        url: a URL, or a redis-py client whose address, login and TLS settings are copied. For a
            cluster or Sentinel, several URLs may be given, apart by spaces.
        sentinel: the primary's name. The URLs then name the Sentinels.
        timeout_ms: how long Redis may be silent before it counts as down.
        max_waiters: the most connections that wait at once. Further callers poll.
        max_refreshes: the most background refreshes at once.
        max_outage_loads: the most loads at once while Redis is down, with `on_outage="load"`.
        max_queued: the most invalidations that are kept while Redis is down.
        """
        check_whole(1, timeout_ms=timeout_ms, max_outage_loads=max_outage_loads)
        check_whole(0, max_waiters=max_waiters)
        check_whole(0, max_refreshes=max_refreshes, max_queued=max_queued)
        limits = Limits(timeout_ms, max_waiters, max_refreshes, max_outage_loads, max_queued)
        self._client = Client(target_of(url, cluster, sentinel), limits)
        self._url = url.split()[0].rstrip(",") if isinstance(url, str) and not sentinel else None
        #: Threads that race to make the first may each add one.
        self._plain_clients: list[Any] = []

    def _plain(self) -> Any:
        if not self._plain_clients:
            options = {
                "socket_timeout": self._client.router.timeout,
                "socket_connect_timeout": self._client.router.timeout,
                "max_connections": _MOST_CONNECTIONS,
            }
            self._plain_clients.append(
                _connect(self._face, self._url, self._client.target, options)
            )
        return self._plain_clients[0]

    def _route(self, command: Sequence[Argument]) -> dict[str, Any]:
        """redis-py can't find the node for a name with two dots, such as CACHE.BF.ADD."""
        if self._client.target.cluster and str(command[0]).count(".") > 1:
            return {"target_nodes": self._plain().get_node_from_key(command[1])}
        return {}

    def _pipeline(self, commands: Sequence[Sequence[Argument]]) -> Any:
        pipeline = self._plain().pipeline(transaction=False)
        if self._face is not redis.asyncio:
            # A cluster pipeline repeats each TRYAGAIN in turn; its default of 16 tries takes 0.4 s.
            pipeline.RedisClusterRequestTTL = 4
        for command in commands:
            pipeline.execute_command(*command)
        return pipeline


def _connect(face: Any, url: str | None, target: Target, options: dict[str, Any]) -> Any:
    kind = face.RedisCluster if target.cluster else face.Redis
    if url is not None:
        return kind.from_url(url, **options)
    options = {**options, **target.login.known_to(face, target.login.settings)}
    if target.login.tls:
        options["ssl"] = True
    if target.sentinel:
        login = target.sentinel_login
        own = {**login.known_to(face, login.settings), "ssl": login.tls}
        own["socket_timeout"] = options["socket_connect_timeout"]
        return face.Sentinel(target.seeds, sentinel_kwargs=own).master_for(
            target.sentinel, **options
        )
    host, port = target.seeds[0]
    return kind(host=host, port=port, **options) if port else kind(unix_socket_path=host, **options)
