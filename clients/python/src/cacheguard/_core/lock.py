"""A lock that renews itself, and tells its holder when it is lost."""

import os
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from redis import exceptions

from .._io.background import log, start_thread
from .._io.commands import Command, is_outage
from .._io.node import Wait
from .._io.runtime import BLOCKING, Runtime, drive, settle
from ..errors import LockBusy, LockLost, RedisDown
from .checks import check_whole
from .client import Client
from .invalidation import OWNER_PREFIX
from .outbox import KeyLetter
from .waits import POLL_S


class Hold:
    """One acquisition. `on_lost` is called on any thread, and must not wait."""

    def __init__(
        self, client: Client, key: str, ttl_ms: int, on_lost: Callable[[], object]
    ) -> None:
        check_whole(1, ttl_ms=ttl_ms)
        owner = OWNER_PREFIX + str(uuid.uuid4()).encode()
        self._client = client
        self._key = key
        self._ttl_s = ttl_ms / 1000
        self._terms = (key, owner, b"PX", ttl_ms)
        self._release: Command = (b"LOCK.RELEASE", key, owner)
        self._on_lost = on_lost
        self._pid = os.getpid()
        self._held_until = 0.0
        self._is_lost = self._is_released = False
        self._cancel_timers: dict[str, Callable[[], object]] = {}

    async def acquire(self, io: Runtime, wait_ms: int) -> int:
        """Gives the fencing number. An owner may acquire twice, so a lost reply costs a repeat."""
        router, command = self._client.router, (b"LOCK.ACQUIRE", *self._terms)
        deadline = time.monotonic() + wait_ms / 1000
        was_late = False
        try:
            while True:
                # After a wait this gives the TTL, which began at some point of it, a known start.
                sent = time.monotonic()
                fence = await router.send(io, command, lambda *_: self._release_later())
                # A grant that was slow to arrive may have run out, or would before it is renewed.
                if fence and not was_late and time.monotonic() - sent > self._ttl_s / 3:
                    was_late = True
                    continue
                if fence is not None or sent >= deadline or not wait_ms:
                    break
                if await self._wait(io, command, deadline) is None:
                    await io.sleep(min(POLL_S, deadline - time.monotonic()))
        except BaseException as error:
            if is_outage(error) or not isinstance(error, Exception):
                self._release_later()
            raise
        if fence is None:
            raise LockBusy(f"{self._key} is held by someone else")
        self._held_until = sent + self._ttl_s
        self._renew_later()
        self._watch()
        return int(fence)

    async def _wait(self, io: Runtime, command: Command, deadline: float) -> Any:
        router, wait = self._client.router, Wait()
        if not router.blocking_places.acquire(blocking=False):
            return None
        outcome: Future[Any] = Future()

        def block() -> None:
            try:
                reply = router.send_blocking(command, deadline, wait)
            except Exception as error:
                reply = error
            router.blocking_places.release()
            settle(outcome, reply)

        start_thread(block)
        try:
            await io.wait(outcome, deadline - time.monotonic() + 2 * router.timeout)
        finally:
            if not outcome.done():
                wait.give_up()
                # The server may grant it before it sees that connection close.
                outcome.add_done_callback(lambda _: self._release_later())
        reply = outcome.result() if outcome.done() else RedisDown("Redis is silent")
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _release_later(self) -> None:
        client = self._client

        def release() -> None:
            with suppress(exceptions.RedisError):  # The lock ends with its TTL.
                drive(client.releases.post(BLOCKING, KeyLetter(self._key, self._release)))

        client.chores.run(release)

    def _renew_later(self) -> None:
        def tick() -> None:
            if not self._is_released and not self._is_lost:
                self._renew_later()
                self._client.chores.run(self._renew)

        self._cancel_timers["renew"] = self._client.timers.after(self._ttl_s / 3, tick)

    def _renew(self) -> None:
        sent = time.monotonic()
        try:
            if drive(self._client.router.send(BLOCKING, (b"LOCK.EXTEND", *self._terms))):
                self._held_until = max(self._held_until, sent + self._ttl_s)
            elif not self._is_released:
                self._lose()
        except exceptions.RedisError as error:
            log.warning("Could not renew %r: %s", self._key, error)

    def _watch(self) -> None:
        """A timer of its own, because a renewal can hang for longer than the lock lasts."""
        if self._is_released or self._is_lost:
            return
        if (seconds := self._held_until - time.monotonic()) > 0:
            self._cancel_timers["watch"] = self._client.timers.after(seconds, self._watch)
        else:
            self._lose()

    def _lose(self) -> None:
        self._is_lost = True
        self._on_lost()

    async def release(self, io: Runtime) -> None:
        if self._pid != os.getpid():
            return  # A forked child leaves its parent's lock alone.
        self._is_released = True
        for cancel in list(self._cancel_timers.values()):
            cancel()
        if time.monotonic() >= self._held_until:
            self._lose()
        client = self._client
        try:
            if not await client.router.send(io, self._release, once=True):
                self._lose()
        except exceptions.RedisError:
            # It may have taken effect, so the reply to a second one says nothing about a loss.
            try:
                await client.releases.post(io, KeyLetter(self._key, self._release))
            except exceptions.RedisError as error:
                log.warning("Could not release %r, which will expire instead: %s", self._key, error)
        except BaseException:
            self._release_later()
            raise

    def check_is_held(self) -> None:
        """Raises if it was lost at any time until now, or until its release."""
        if self._is_lost:
            raise LockLost(f"{self._key} was lost before the work ended")
