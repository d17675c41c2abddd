"""The connections to one server: a pool for threads, one for each event loop, one for tracking."""

import asyncio
import copy
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import redis
import redis.asyncio
from redis import exceptions

from .background import log, start_thread
from .commands import Command, Orphan, is_outage, report_orphans
from .link import Link
from .target import Address, Login
from .tracker import OnChange, Tracker

_PROBE_PAUSE_S = 0.1
_RECONNECT_PAUSE_S = 1


@dataclass(frozen=True)
class NodeSettings:
    login: Login
    timeout: float
    on_change: OnChange


class Wait:
    """A command with BLOCK, which another thread can cut short."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._connection: Any = None
        self.is_given_up = False

    def use(self, connection: Any) -> None:
        with self._mutex:
            self._connection = connection

    def give_up(self) -> None:
        self.is_given_up = True
        self.disconnect()

    def disconnect(self) -> None:
        """Its reader closes it, since the socket's number could pass to another connection."""
        with self._mutex, suppress(AttributeError, TypeError, OSError):
            socket.socket.shutdown(self._connection._sock, socket.SHUT_RDWR)


class Node:
    """Once the server has gone silent, calls fail at once until it answers a probe.

    A refused connection costs its caller no time, so after that every call tries for itself.
    """

    def __init__(self, address: Address, settings: NodeSettings) -> None:
        self.address = address
        self._settings = settings
        self._idle: list[Any] = []
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}
        self._waits: set[Wait] = set()
        self._tracker: Tracker | None = None
        self._mutex = threading.Lock()
        self._answers = 0
        self._reconnected_at = -float("inf")
        #: Why calls fail at once, or None.
        self._refusal: Exception | None = None
        self._is_closed = False

    def _connection(self, **more: Any) -> Any:
        return self._settings.login.connection(redis, self.address, self._settings.timeout, **more)

    def _borrow(self, checked: bool) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            return self._connection()
        if checked:
            with suppress(exceptions.RedisError):
                if not connection.can_read():
                    return connection
            connection.disconnect()
        return connection

    def _give_back(self, connection: Any) -> None:
        self._answers += 1
        self._idle.append(connection)
        if self._is_closed:
            self._drop_idle()

    def exchange(self, commands: Sequence[Command], orphan: Orphan | None, once: bool) -> list[Any]:
        """With `once`, nobody will repeat them, so a connection that has died is replaced first."""
        if self._refusal is not None:
            return [copy.copy(self._refusal)] * len(commands)
        connection, answers = self._borrow(once), self._answers
        packed = connection.pack_commands(commands)
        replies: list[Any] = []
        try:
            connection.send_packed_command(packed, False)
            _read_into(replies, connection, len(commands))
        except exceptions.RedisError as error:
            connection.disconnect()
            # If others were answered meanwhile, only this connection was silent.
            if answers == self._answers or not isinstance(error, exceptions.TimeoutError):
                self._failed(error)
            return replies + [error] * (len(commands) - len(replies))
        except BaseException:
            start_thread(lambda: _finish_reading(connection, commands, replies, orphan))
            raise
        self._give_back(connection)
        return replies

    def exchange_blocking(self, commands: Sequence[Command], seconds: float, wait: Wait) -> Any:
        """The last command's reply or error."""
        if self._refusal is not None:
            return copy.copy(self._refusal)
        connection = self._borrow(checked=True)
        self._waits.add(wait)
        replies: list[Any] = []
        try:
            connection.send_packed_command(connection.pack_commands(commands), False)
            wait.use(connection)
            if wait.is_given_up or self._refusal is not None:
                wait.disconnect()
            _read_into(replies, connection, len(commands) - 1)
            connection.can_read(seconds)
            _read_into(replies, connection, len(commands))
        except Exception as error:
            connection.disconnect()
            # Closing a connection under its reader can raise nearly anything there.
            is_known = isinstance(error, exceptions.RedisError)
            return error if is_known else exceptions.ConnectionError("The wait was cut short")
        finally:
            wait.use(None)
            self._waits.discard(wait)
        self._give_back(connection)
        return replies[-1]

    async def exchange_on_loop(
        self, commands: Sequence[Command], orphan: Orphan | None
    ) -> list[Any]:
        if self._refusal is not None:
            return [copy.copy(self._refusal)] * len(commands)
        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is None and self._settings.login.runs_own_code:
            return await self.exchange_on_a_thread(commands, orphan, once=True)
        if link is None:
            for closed in [other for other in list(self._links) if other.is_closed()]:
                self._links.pop(closed, None)
            connection = self._settings.login.connection(redis.asyncio, self.address, None)
            link = self._links[loop] = Link(connection, self._settings.timeout, self._link_ended)
        return await link.exchange(commands, orphan)

    async def exchange_on_a_thread(
        self, commands: Sequence[Command], orphan: Orphan | None, once: bool
    ) -> list[Any]:
        run = asyncio.get_running_loop().run_in_executor(None, self.exchange, commands, None, once)
        try:
            return await asyncio.shield(run)
        except asyncio.CancelledError:
            run.add_done_callback(lambda _: report_orphans(orphan, commands, run.result()))
            raise

    def _link_ended(self, link: Link, reason: Exception) -> None:
        if self._links.get(link.loop) is link:
            self._links.pop(link.loop, None)
            if isinstance(reason, exceptions.TimeoutError):
                self._failed(reason)

    def send_tracked(self, command: Command) -> Future[Any] | None:
        """None if this server can't be tracked just now."""
        with self._mutex:
            tracker = self._tracker
            if self._refusal is not None:
                return None
            if tracker is None or is_outage(tracker.failure):
                settings = self._settings
                tracker = self._tracker = Tracker(
                    self._connection, settings.timeout, settings.on_change, self._tracker_ended
                )
        return tracker.send(command) if tracker.failure is None else None

    def _tracker_ended(self, reason: Exception) -> None:
        if is_outage(reason):
            self._failed(reason)
        else:
            log.warning("The local level is off, since CLIENT TRACKING failed: %s", reason)

    def _failed(self, error: Exception) -> None:
        # Whatever ended one connection has most likely ended the idle ones.
        self._drop_idle()
        if isinstance(error, exceptions.TimeoutError):
            with self._mutex:
                if self._refusal is not None:
                    return
                self._refusal = exceptions.TimeoutError(f"Redis has gone silent: {error}")
            self._disconnect(self._refusal)
            start_thread(self._probe)

    def _probe(self) -> None:
        while not self._is_closed:
            connection = self._connection()
            try:
                connection.send_command("PING")
                connection.read_response()
            except exceptions.TimeoutError:
                time.sleep(_PROBE_PAUSE_S)
                continue
            except Exception:
                pass  # Callers can meet that themselves, without waiting.
            finally:
                connection.disconnect()
            with self._mutex:
                if not self._is_closed:
                    self._refusal = None
            return

    def reconnect(self) -> None:
        """The server is a replica now, but its name may already stand for the new primary."""
        with self._mutex:
            if time.monotonic() < self._reconnected_at + _RECONNECT_PAUSE_S:
                return
            self._reconnected_at = time.monotonic()
        self._disconnect(exceptions.ConnectionError("The server has become a replica"))

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().disconnect()

    def _disconnect(self, reason: Exception) -> list[Link]:
        self._drop_idle()
        for wait in list(self._waits):
            wait.disconnect()
        links, self._links = list(self._links.values()), {}
        for link in links:
            link.close(reason)
        if self._tracker is not None:
            self._tracker.close(reason)
        return links

    def close(self, why: Exception) -> list[Link]:
        """Gives the links, which end when their loops next run."""
        with self._mutex:
            self._is_closed = True
            self._refusal = why
        # A command that is under way may have run.
        return self._disconnect(exceptions.ConnectionError(str(why)))


def _read_into(replies: list[Any], connection: Any, count: int) -> None:
    while len(replies) < count:
        try:
            replies.append(connection.read_response(disconnect_on_error=False))
        except exceptions.ResponseError as error:
            replies.append(error)


def _finish_reading(
    connection: Any, commands: Sequence[Command], replies: list[Any], orphan: Orphan | None
) -> None:
    """For a caller that was interrupted, as by a signal."""
    if connection._sock:
        with suppress(exceptions.RedisError):
            _read_into(replies, connection, len(commands))
    connection.disconnect()
    report_orphans(orphan, commands, replies)
