"""The way to one server, a cluster or a Sentinel's primary. Share one in each process."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

import redis.asyncio

from .._io.commands import Argument
from .._io.runtime import ASYNCIO
from .._shared.connections import BaseConnections


class Connections(BaseConnections):
    """Caches, gates and locks work on any event loop. The `send` methods keep to their first."""

    _face = redis.asyncio

    async def send(self, *command: Argument) -> Any:
        """Any command, with the reply that redis-py gives."""
        if self._client.target.cluster:
            await self._plain().initialize()
        return await self._plain().execute_command(*command, **self._route(command))

    async def send_all(self, commands: Sequence[Sequence[Argument]]) -> list[Any]:
        """Pipelines the commands. One that fails has its exception in place of a reply."""
        return list(await self._pipeline(commands).execute(raise_on_error=False))

    async def close(self) -> None:
        """First waits up to `timeout_ms` for background refreshes, then for queued writes."""
        loop = asyncio.get_running_loop()
        ending = [link.task for link in await self._client.close(ASYNCIO) if link.loop is loop]
        if ending:
            await asyncio.wait(ending, timeout=self._client.router.timeout)
        for client in self._plain_clients:
            await client.aclose()

    #: For contextlib.aclosing.
    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
