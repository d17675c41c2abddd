"""The settings of a Connections, whether or not it is awaited."""

import functools
from collections.abc import Sequence
from typing import Any

import redis

from .._core.checks import check_whole
from .._core.client import Client, Limits
from .._io.commands import Argument
from .._io.runtime import Runtime
from .._io.target import RedisClient, target_of


class BaseConnections:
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

    async def _send(self, io: Runtime, command: Sequence[Argument]) -> Any:
        """It may not be safe to repeat."""
        key = command[1] if len(command) > 1 else ""
        reply = await self._client.router.send(io, command, once=True, key=key)
        return _parsers(self._client.target.login.settings.get("protocol")).get(
            str(command[0]), lambda same: same
        )(reply)


@functools.cache
def _parsers(protocol: int | None) -> Any:
    return (redis.Redis(protocol=protocol) if protocol else redis.Redis()).response_callbacks
