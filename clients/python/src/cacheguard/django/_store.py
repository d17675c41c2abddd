"""Django's cache operations on keys that may hold a lease, an old value or tags.

Only `get_or_set` takes leases. To the rest, a key without a fresh value is missing.
"""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from redis import exceptions

from .._core import writes
from .._core.cache import NOTHING, CacheCore
from .._core.invalidation import PrefixLetter
from .._core.outbox import Delivery, KeyLetter
from .._core.page import read_fresh
from .._core.unit import current_unit
from .._io.commands import Argument, Command, code_of
from .._io.runtime import ASYNCIO, Runtime
from ..errors import SelfRead


class Store:
    """Keys and bytes are final, and time-outs are whole seconds, or None for ever."""

    def __init__(self, core: CacheCore[bytes], replicas: list[CacheCore[bytes]]) -> None:
        self.core = core
        self._replicas = replicas
        self._client = core.client
        self._invalidation = core.options.of_invalidation(None, None)
        #: How many of each event loop's tasks are reading or loading each key.
        self._awaited: Counter[tuple[object, str]] = Counter()

    async def read_through(
        self,
        io: Runtime,
        key: str,
        load: Callable[[], Awaitable[Any]],
        timeout: int | None,
        undecodable: bytes | None,
    ) -> Any:
        """The stored bytes, None if a gate rules the key out, or what `load` gave.

        NOTHING if the caller must load without a lease, and store nothing.
        """
        if undecodable is None and (found := self.core.find_locally(key)) is not NOTHING:
            return found
        ttl_ms = None if timeout is None else timeout * 1000

        async def rows(_: list[str]) -> dict[str, Any]:
            return {key: await load()}

        async def read(waits: bool) -> Any:
            try:
                lookup = await self.core.look_up(io, key, None, waits, undecodable)
            except SelfRead:
                # Two layers cache under one key, as the stock back end allows. The outer stores.
                return NOTHING
            if lookup.load is None:
                return lookup.value
            return (await self.core.finish(io, {key: lookup}, rows, ttl_ms))[key]

        if io is not ASYNCIO:
            # The lease may be with a task that can't go on until this call returns.
            return await read(not self._awaited or (_running_loop(), key) not in self._awaited)
        place = asyncio.get_running_loop(), key
        self._awaited[place] += 1
        try:
            return await read(waits=True)
        finally:
            self._awaited[place] -= 1
            if not self._awaited[place]:
                del self._awaited[place]

    def _reader(self) -> CacheCore[bytes]:
        if not self._replicas or self._client.outbox.size or self.core.local:
            return self.core
        return random.choice(self._replicas)

    async def _fresh(self, io: Runtime, key: str) -> bytes | None:
        reader = self._reader().reader
        try:
            reply = await reader.peek(io, key)
        except exceptions.RedisError as error:
            if not reader.loads_despite(error):
                raise
            return None
        return reply.value if reply.is_fresh else None

    async def get(self, io: Runtime, key: str) -> bytes | None:
        data: bytes | None = self.core.find_locally(key)
        if data is NOTHING:
            data = await self._fresh(io, key)
            self.core.stats.reads["miss" if data is None else "hit"] += 1
        return data

    async def has_key(self, io: Runtime, key: str) -> bool:
        try:
            return await self._fresh(io, key) is not None
        except exceptions.ResponseError as error:
            if code_of(error) != "WRONGTYPE":
                raise
            return True

    async def get_many(self, io: Runtime, keys: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, Any] = dict.fromkeys(keys)
        if self._client.outbox.size or (keys and await read_fresh(io, self._reader(), found)):
            # A read of one key follows a failover, and knows what to do in an outage.
            found = {key: await self.get(io, key) for key in keys}
        return {key: data for key, data in found.items() if data is not None}

    async def _send(self, io: Runtime, key: str, *command: Argument, once: bool = False) -> Any:
        try:
            if self._client.outbox.size:
                await self._client.outbox.send_for(io, key)
            return await self._client.router.send(io, command, once=once, key=key)
        finally:
            self._forget(key)

    def _forget(self, key: str) -> None:
        _note_write()
        self._client.forget(key)
        self._client.repeats.drop(key)

    async def set_many(self, io: Runtime, values: Mapping[str, bytes], timeout: int | None) -> bool:
        """False if Redis is down, and the cache is to do without it."""
        if timeout == 0:
            await self.delete_many(io, list(values), ())
            return True
        commands = [(b"SET", key, data, *_life(timeout)) for key, data in values.items()]
        try:
            for key in values if self._client.outbox.size else ():
                await self._client.outbox.send_for(io, key)
            for reply in await self._send_together(io, commands):
                if isinstance(reply, Exception):
                    raise reply
        except exceptions.RedisError as error:
            if not self.core.reader.loads_despite(error):
                raise
            # The caller takes the old values for replaced.
            for key in values:
                self._client.outbox.keep_despite(error, KeyLetter(key, (b"CACHE.INVALIDATE", key)))
            return False
        finally:
            for key in values:
                self._forget(key)
        return True

    async def _send_together(self, io: Runtime, commands: Sequence[Command]) -> list[Any]:
        router = self._client.router
        if len(commands) < 2 or self._client.target.cluster:
            return await router.send_all(io, commands)
        since = time.monotonic()
        while True:
            node = await router.locate(io, commands[0][1])
            replies = await router.send_to(io, node, [(b"MULTI",), *commands, (b"EXEC",)])
            if not await router.outwaits(io, replies[1], since):
                return replies

    async def add(self, io: Runtime, key: str, data: bytes, timeout: int | None) -> bool:
        if timeout == 0:
            return not await self.has_key(io, key)
        command = b"SET", key, data, *_life(timeout), b"NX"
        return bool(await self._send(io, key, *command, once=True))

    async def incr(self, io: Runtime, key: str, delta: int) -> int:
        left_ms = await self._send(io, key, b"PTTL", key)
        if left_ms == -2:
            raise ValueError(f"Key '{key}' not found.")
        count = int(await self._send(io, key, b"INCRBY", key, delta, once=True))
        if count == delta and left_ms >= 0:
            # It may have expired in between, and so have come back without its TTL.
            await self._send(io, key, b"PEXPIRE", key, max(left_ms, 1), b"NX")
        return count

    async def touch(self, io: Runtime, key: str, timeout: int | None) -> bool:
        if timeout == 0:
            return await self.delete(io, key, ())
        life = (b"PERSIST",) if timeout is None else (b"EX", timeout, b"JITTER", 0)
        return await self._send(io, key, b"CACHE.EXPIREJ", key, *life) is not None

    async def delete(self, io: Runtime, key: str, options: Command | None = None) -> bool:
        """Of several callers that delete one value, one is told that it was there."""
        client = self._client
        command = (b"CACHE.INVALIDATE", key, *(self._invalidation if options is None else options))
        try:
            before, held = await client.router.send_all(io, [(b"CACHE.GET", key), command])
        except BaseException:
            client.outbox.keep(KeyLetter(key, command))
            raise
        finally:
            _note_write()
            client.forget(key)
        if code_of(held) == "WRONGTYPE":
            return bool(await self._send(io, key, b"DEL", key))
        if isinstance(held, Exception):
            self._check(client.outbox.keep_despite(held, KeyLetter(key, command)))
            return False
        return bool(held) and (isinstance(before, Exception) or before[0] == b"hit")

    async def delete_many(
        self, io: Runtime, keys: Sequence[str], options: tuple[Argument, ...] | None = None
    ) -> None:
        options = self._invalidation if options is None else options
        _note_write()
        self._check(await self._client.post(io, writes.letters_to(keys, options)))

    async def clear(self, io: Runtime, prefix: str) -> bool:
        letter = PrefixLetter(prefix, self.core.options.of_invalidation(0, None))
        _note_write()
        self._check(await self._client.post(io, [letter]))
        return True

    async def invalidate(self, io: Runtime, keys: Sequence[str], tags: Sequence[str]) -> Delivery:
        client, options = self._client, self._invalidation
        deliveries = [await writes.invalidate(io, self.core, keys, options)]
        deliveries += [await writes.invalidate_tag(io, client, tag, options) for tag in tags]
        return Delivery.QUEUED if Delivery.QUEUED in deliveries else Delivery.SENT

    def _check(self, delivery: Delivery) -> None:
        """The stock back end raises, and its callers have no other way to tell."""
        if delivery is Delivery.QUEUED and self.core.options.on_outage == "raise":
            raise self._client.outbox.failure()


def _note_write() -> None:
    """Django's writes may be of locks, so they never wait for a commit. But it must see them."""
    if unit := current_unit():
        unit.note_write()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def _life(timeout: int | None) -> tuple[Argument, ...]:
    return () if timeout is None else (b"EX", timeout)
