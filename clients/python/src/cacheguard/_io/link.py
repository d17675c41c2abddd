"""One connection that all the tasks of an event loop share. It is never opened again."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from redis import exceptions

from .commands import Command, Orphan, report_orphans

# Silence is counted in ticks, so that a loop that was itself held up doesn't blame the server.
_TICKS = 8


@dataclass(slots=True)
class _Request:
    commands: Sequence[Command]
    orphan: Orphan | None
    done: asyncio.Future[None]
    replies: list[Any] = field(default_factory=list)


class Link:
    """Tasks of its own write and read, so a cancelled caller leaves the connection in order."""

    def __init__(
        self, connection: Any, timeout: float, on_end: Callable[["Link", Exception], None]
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._connection = connection
        self._timeout = timeout
        self._on_end = on_end
        self._pending: deque[_Request] = deque()
        self._output: list[bytes] = []
        self._has_output = asyncio.Event()
        self._silent_ticks = 0
        self._has_ended = False
        # Not the first caller's context, which would be kept for as long as the link.
        context = contextvars.Context()
        self._ticker = self.loop.call_later(timeout / _TICKS, self._tick, context=context)
        self.task = self.loop.create_task(self._run(), name="cacheguard", context=context)
        self.task.add_done_callback(
            lambda _: self._end(exceptions.ConnectionError("The connection was closed"))
        )

    async def exchange(self, commands: Sequence[Command], orphan: Orphan | None) -> list[Any]:
        self._output += self._connection.pack_commands(commands)
        self._has_output.set()
        request = _Request(commands, orphan, self.loop.create_future())
        self._pending.append(request)
        try:
            await request.done
        except asyncio.CancelledError:
            if not request.done.cancelled():
                report_orphans(orphan, commands, request.replies)
            raise
        return request.replies

    def close(self, reason: Exception) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(self._end, reason)

    async def _run(self) -> None:
        writer = None
        try:
            await self._connection.connect()
            writer = asyncio.create_task(self._write(), name="cacheguard")
            while True:
                try:
                    reply = await self._connection.read_response()
                except exceptions.ResponseError as error:
                    reply = error
                if not self._pending:
                    raise exceptions.ConnectionError(f"Redis sent an unexpected {reply!r}")
                self._take(reply)
        except Exception as error:
            self._end(error)
        finally:
            if writer is not None:
                writer.cancel()
            await self._connection.disconnect(nowait=True)

    async def _write(self) -> None:
        try:
            while True:
                await self._has_output.wait()
                self._has_output.clear()
                output, self._output = self._output, []
                await self._connection.send_packed_command(output, check_health=False)
        except Exception as error:
            self._end(error)

    def _take(self, reply: Any) -> None:
        self._silent_ticks = 0
        request = self._pending[0]
        request.replies.append(reply)
        if len(request.replies) == len(request.commands):
            self._deliver(self._pending.popleft())

    @staticmethod
    def _deliver(request: _Request) -> None:
        if request.done.cancelled():
            report_orphans(request.orphan, request.commands, request.replies)
        else:
            request.done.set_result(None)

    def _tick(self) -> None:
        self._silent_ticks = self._silent_ticks + 1 if self._pending else 0
        if self._silent_ticks > _TICKS:
            self._end(exceptions.TimeoutError(f"Redis did not answer within {self._timeout} s"))
        else:
            self._ticker = self.loop.call_later(self._timeout / _TICKS, self._tick)

    def _end(self, reason: Exception) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        self._ticker.cancel()
        self.task.cancel()
        self._on_end(self, reason)
        while self._pending:
            request = self._pending.popleft()
            request.replies += [reason] * (len(request.commands) - len(request.replies))
            self._deliver(request)
