"""The way to one server, a cluster or a Sentinel's primary. Share one in each process."""

from collections.abc import Sequence
from typing import Any, Self

import redis
from redis.exceptions import RedisClusterException, RedisError

from ._io.commands import Argument
from ._io.runtime import BLOCKING, drive
from ._shared.connections import BaseConnections

__all__ = ["REDIS_ERRORS", "Argument", "Connections"]

# redis-py's cluster client raises some errors that aren't a RedisError.
REDIS_ERRORS = (RedisError, RedisClusterException)


class Connections(BaseConnections):
    _face = redis

    def send(self, *command: Argument) -> Any:
        """Any command, with the reply that redis-py gives."""
        return self._plain().execute_command(*command, **self._route(command))

    def send_all(self, commands: Sequence[Sequence[Argument]]) -> list[Any]:
        """Pipelines the commands. One that fails has its exception in place of a reply."""
        return list(self._pipeline(commands).execute(raise_on_error=False))

    def close(self) -> None:
        """First waits up to `timeout_ms` for background refreshes, then for queued writes."""
        drive(self._client.close(BLOCKING))
        for client in self._plain_clients:
            client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
