"""One connection under CLIENT TRACKING, on a thread of its own. It is never opened again."""

import importlib
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from redis import exceptions

from .background import start_thread
from .commands import Command

#: Hears of a key that has changed, or with None that any may have.
OnChange = Callable[[str | None], None]

_PUSH = object()


class Tracker:
    """The server forgets what a lost connection was tracking, so pooled ones won't do."""

    def __init__(
        self,
        connect: Callable[..., Any],
        timeout: float,
        on_change: OnChange,
        on_end: Callable[[Exception], None],
    ) -> None:
        self._connect = connect
        self._connection = connect()
        self._timeout = timeout
        self._on_change = on_change
        self._on_end = on_end
        self._unsent: deque[tuple[list[bytes], Future[Any]]] = deque()
        self._pending: deque[Future[Any]] = deque()
        self._mutex = threading.Lock()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        #: Why it has ended, or None.
        self.failure: Exception | None = None
        start_thread(self._run)

    def send(self, command: Command) -> Future[Any]:
        """An error is the future's result."""
        reply: Future[Any] = Future()
        packed = self._connection.pack_command(*command)
        with self._mutex:
            if self.failure is not None:
                reply.set_result(self.failure)
            else:
                self._unsent.append((packed, reply))
                self._ring()
        return reply

    def close(self, reason: Exception) -> None:
        with self._mutex:
            if self.failure is not None:
                return
            self.failure = reason
            self._ring()
            unanswered = [*self._pending, *(reply for _, reply in self._unsent)]
            self._pending.clear()
            self._unsent.clear()
        self._on_change(None)
        for reply in unanswered:
            reply.set_result(reason)

    def _ring(self) -> None:
        with suppress(BlockingIOError):  # It has been rung often enough.
            self._bell.send(b"!")

    def _run(self) -> None:
        connection = self._connection
        try:
            # Before 5.1, redis-py can't hear of invalidations, and its hiredis parser only later.
            parser = importlib.import_module("redis._parsers")._RESP3Parser
            connection = self._connection = self._connect(protocol=3, parser_class=parser)
            connection.send_command("CLIENT", "TRACKING", "ON")
            connection.read_response()
            # redis-py has no public way to hear of invalidations, or to wait on its socket.
            connection._parser.set_invalidation_push_handler(self._invalidated)
            with selectors.DefaultSelector() as selector:
                selector.register(connection._sock, selectors.EVENT_READ)
                selector.register(self._ear, selectors.EVENT_READ)
                self._serve(selector)
        except Exception as error:
            if self.failure is None:
                self._on_end(error)
            self.close(error)
        finally:
            connection.disconnect()
            self._bell.close()
            self._ear.close()

    def _serve(self, selector: selectors.BaseSelector) -> None:
        quiet_since = time.monotonic()
        while self.failure is None:
            for ready, _ in selector.select(self._timeout / 4):
                if ready.fileobj is self._ear:
                    self._ear.recv(4096)
            while self._connection.can_read():
                self._read()
                quiet_since = time.monotonic()
            quiet_for = time.monotonic() - quiet_since
            if self._pending and quiet_for > self._timeout:
                raise exceptions.TimeoutError(f"Redis did not answer within {self._timeout} s")
            if not self._pending and quiet_for > self._timeout / 4:
                # Local hits send nothing, so only this can show that the server has gone.
                self.send(("PING",))
            with self._mutex:
                if self._unsent and not self._pending:
                    quiet_since = time.monotonic()
                output = b"".join(part for packed, _ in self._unsent for part in packed)
                self._pending.extend(reply for _, reply in self._unsent)
                self._unsent.clear()
            if output:
                self._connection.send_packed_command([output], check_health=False)

    def _read(self) -> None:
        try:
            # Older connections don't pass that argument on.
            reply = self._connection._parser.read_response(push_request=True)
        except OSError as error:
            raise exceptions.ConnectionError(str(error)) from error
        if reply is not _PUSH:
            with self._mutex:
                waiting = self._pending.popleft() if self._pending else None
            if waiting is not None:
                waiting.set_result(reply)

    def _invalidated(self, message: list[Any]) -> object:
        if message[1] is None:
            self._on_change(None)
        for key in message[1] or ():
            self._on_change(key.decode(errors="replace"))
        return _PUSH
