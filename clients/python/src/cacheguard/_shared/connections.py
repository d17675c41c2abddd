"""The settings of a Connections, whether or not it is awaited."""

from collections.abc import Sequence
from typing import Any

from .._core.checks import check_whole
from .._core.client import Client, Limits
from .._io.commands import Argument
from .._io.runtime import BLOCKING, drive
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

    def _send(self, command: Sequence[Argument]) -> Any:
        router = self._client.router
        client = router.topology.client(drive(router.primaries(BLOCKING))[0])
        # redis-py can't find the node for a name with two dots, such as CACHE.BF.ADD.
        if self._client.target.cluster and str(command[0]).count(".") > 1:
            return client.execute_command(
                *command, target_nodes=client.get_node_from_key(command[1])
            )
        return client.execute_command(*command)
