"""The way to one server, a cluster or a Sentinel's primary. Share one in each process."""

from typing import Any, Self

from ._io.commands import Argument
from ._io.runtime import BLOCKING, drive
from ._shared.connections import BaseConnections

__all__ = ["Argument", "Connections"]


class Connections(BaseConnections):
    def send(self, *command: Argument) -> Any:
        """Any command that doesn't block. It goes to its key's node, and redis-py parses it."""
        return drive(self._send(BLOCKING, command))

    def close(self) -> None:
        """First waits up to `timeout_ms` for background refreshes, then for queued writes."""
        drive(self._client.close(BLOCKING))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
