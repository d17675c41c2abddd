"""Sends commands to one server or a cluster, with blocking calls kept apart from the rest."""

import math
import threading
import time
from collections.abc import Sequence
from typing import Any

from redis import Redis, RedisCluster
from redis.exceptions import RedisClusterException, RedisError

Argument = str | bytes | int

# redis-py's cluster client raises some errors that aren't a RedisError.
REDIS_ERRORS = (RedisError, RedisClusterException)


class Connections:
    def __init__(
        self,
        url: str,
        *,
        cluster: bool = False,
        timeout_ms: int = 5_000,
        max_wait_ms: int = 30_000,
        max_waiters: int = 100,
    ) -> None:
        def connect(socket_timeout_ms: int) -> Any:
            return (RedisCluster if cluster else Redis).from_url(
                url,
                socket_timeout=socket_timeout_ms / 1000,
                socket_connect_timeout=timeout_ms / 1000,
                # A thread uses one connection at a time; the default fails the 101st thread.
                max_connections=10_000,
            )

        self._shared = connect(timeout_ms)
        # With a socket timeout shorter than BLOCK, a waiter would lose its place in the queue.
        self._blocking = connect(max_wait_ms + timeout_ms)
        self._max_wait_ms = max_wait_ms
        self._waiters = threading.Semaphore(max_waiters)

    def send(self, *command: Argument) -> Any:
        client: Any = self._shared
        if isinstance(self._shared, RedisCluster) and str(command[0]).count(".") > 1:
            # redis-py can't find the node for a name with two dots, such as CACHE.BF.ADD.
            node = client.get_node_from_key(command[1])
            return client.execute_command(*command, target_nodes=node)
        return client.execute_command(*command)

    def send_all(self, commands: Sequence[Sequence[Argument]]) -> list[Any]:
        """Pipelines the commands. One that fails has its exception in place of a reply."""
        pipeline = self._shared.pipeline(transaction=False)
        # A cluster pipeline repeats each TRYAGAIN in turn; its default of 16 tries takes 0.4 s.
        pipeline.RedisClusterRequestTTL = 4
        for command in commands:
            pipeline.execute_command(*command)
        return list(pipeline.execute(raise_on_error=False))

    def send_blocking(self, *command: Argument, deadline: float) -> Any:
        """Sends the command with a BLOCK that ends at `deadline`, a time.monotonic() value."""
        if self._waiters.acquire(timeout=max(0, deadline - time.monotonic())):
            try:
                block_ms = math.floor((deadline - time.monotonic()) * 1000)
                if block_ms > 0:  # BLOCK 0 would wait for ever.
                    return self._blocking.execute_command(*command, "BLOCK", block_ms)
            finally:
                self._waiters.release()
        return self.send(*command)

    def check_wait(self, wait_ms: int) -> None:
        if not 0 <= wait_ms <= self._max_wait_ms:
            raise ValueError(f"wait_ms must be from 0 to max_wait_ms ({self._max_wait_ms})")

    def close(self) -> None:
        self._shared.close()
        self._blocking.close()
