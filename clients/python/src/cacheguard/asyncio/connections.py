"""The way to one server, a cluster or a Sentinel's primary. Share one in each process."""

import asyncio
from typing import Any, Self

from .._io.commands import Argument
from .._io.runtime import ASYNCIO
from .._shared.connections import BaseConnections


class Connections(BaseConnections):
    """It works on any event loop."""

    async def send(self, *command: Argument) -> Any:
        """Any command that doesn't block. It goes to its key's node, and redis-py parses it."""
        return await self._send(ASYNCIO, command)

    async def close(self) -> None:
        """First waits up to `timeout_ms` for background refreshes, then for queued writes."""
        loop = asyncio.get_running_loop()
        ending = [link.task for link in await self._client.close(ASYNCIO) if link.loop is loop]
        if ending:
            await asyncio.wait(ending, timeout=self._client.router.timeout)

    #: For contextlib.aclosing.
    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
