"""Django's cache operations on keys that may hold a lease, an old value or tags.

Only `get_or_set` takes leases. To the rest, a key without a fresh value is missing.
"""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from redis import exceptions

from .._core import writes
from .._core.cache import NOTHING, CacheCore
from .._core.invalidation import PrefixLetter
from .._core.load import RUNNING, Query
from .._core.outbox import Delivery, KeyLetter
from .._core.page import read_fresh
from .._io.commands import Argument, Command, code_of
from .._io.runtime import ASYNCIO, Runtime
from ..errors import CodecError, SelfRead, Unavailable

Box = tuple[Any]

_ENTRY = b"CGentry--"
# These two are needed only for a key that holds an entry, which SET NX and INCRBY can't look into.
_ADD = """
if redis.call('CACHE.GET', KEYS[1])[1] == 'hit' then return 0 end
redis.call('SET', KEYS[1], unpack(ARGV))
return 1
"""
_MAKE_PLAIN = """
local read = redis.call('CACHE.GET', KEYS[1])
if read[1] ~= 'hit' then return 0 end
local life = read[4] < 0 and {} or {'PX', math.max(read[4], 1)}
redis.call('SET', KEYS[1], read[2], unpack(life))
return 1
"""


class Store:
    """Keys are final, and time-outs are whole seconds, or None for ever."""

    def __init__(self, core: CacheCore[Box], replicas: list[CacheCore[Box]]) -> None:
        self.core = core
        self._replicas = replicas
        self._client = core.client
        self._codec = core.options.codec
        self._invalidation = core.options.of_invalidation(None, None)
        #: How many of each event loop's tasks are reading or loading each key.
        self._awaited: Counter[tuple[object, str]] = Counter()

    async def get_or_set(
        self, io: Runtime, key: str, default: Callable[[], Any], timeout: int | None
    ) -> Any:
        box = self.core.find_locally(key)
        if box is not NOTHING:
            return box and box[0]
        if io is not ASYNCIO:
            # The lease may be with a task that can't go on until this call returns.
            waits = not self._awaited or (_running_loop(), key) not in self._awaited
            return await self._read_through(io, key, default, timeout, waits)
        place = asyncio.get_running_loop(), key
        self._awaited[place] += 1
        try:
            return await self._read_through(io, key, default, timeout, waits=True)
        finally:
            self._awaited[place] -= 1
            if not self._awaited[place]:
                del self._awaited[place]

    async def _read_through(
        self, io: Runtime, key: str, default: Callable[[], Any], timeout: int | None, waits: bool
    ) -> Any:
        async def load(_: list[str]) -> dict[str, Box | bytes]:
            value, query = await io.call(default), RUNNING.get()
            # A QuerySet runs its query only when it is pickled, so that is part of the load.
            is_kept = query is not None and query.is_cacheable(key)
            return {key: await self._encode(io, value) if is_kept else (value,)}

        try:
            lookup = await self.core.look_up(io, key, None, waits)
        except Unavailable as refusal:
            if waits or refusal.status != "wait":
                raise
            return await io.call(default)
        except SelfRead:
            # Two layers cache under one key, as the stock back end lets them. The outer one stores.
            return await io.call(default)
        box = lookup.value
        if lookup.load is not None:
            try:
                box = (await self.core.finish(io, {key: lookup}, load, to_ms(timeout)))[key]
            except CodecError as error:
                raise error.__cause__ or error from None
        # No box: a gate has ruled the key out.
        return box and box[0]

    async def get_or_add(self, io: Runtime, key: str, default: Any, timeout: int | None) -> Any:
        """Without a lease, for when there is no query to save or nothing to store."""
        if (value := await self.get(io, key, NOTHING)) is not NOTHING:
            return value
        value = default
        if callable(default):
            query = Query(self.core, [], to_ms(timeout))
            try:
                with query.running():
                    value = await io.call(default)
            except BaseException:
                query.cancel()
                raise
            await query.store(io, {})
            if not query.is_cacheable(key):
                return value
            if timeout != 0 and (ttl_ms := query.ttl_of(key)):
                timeout = math.ceil(ttl_ms / 1000)
        try:
            await self.add(io, key, value, timeout)
        except exceptions.RedisError as error:
            if not self.core.reader.loads_despite(error):
                raise
        return await self.get(io, key, value)

    def _reader(self) -> CacheCore[Box]:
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

    async def get(self, io: Runtime, key: str, default: Any) -> Any:
        if (box := self.core.find_locally(key)) is not NOTHING:
            return box[0] if box else default
        data = await self._fresh(io, key)
        self.core.stats.reads["miss" if data is None else "hit"] += 1
        return default if data is None else self._codec.decode(data)[0]

    async def has_key(self, io: Runtime, key: str) -> bool:
        try:
            return await self._fresh(io, key) is not None
        except exceptions.ResponseError as error:
            if code_of(error) != "WRONGTYPE":
                raise
            return True

    async def get_many(self, io: Runtime, keys: Sequence[str]) -> dict[str, Any]:
        boxes: dict[str, Any] = dict.fromkeys(keys, NOTHING)
        if self._client.outbox.size or (keys and await read_fresh(io, self._reader(), boxes)):
            # A read of one key follows a failover, and knows what to do in an outage.
            values = {key: await self.get(io, key, NOTHING) for key in keys}
            return {key: value for key, value in values.items() if value is not NOTHING}
        return {key: box[0] for key, box in boxes.items() if box is not NOTHING and box}

    async def _send(self, io: Runtime, key: str, *command: Argument, once: bool = False) -> Any:
        try:
            if self._client.outbox.size:
                await self._client.outbox.send_for(io, key)
            return await self._client.router.send(io, command, once=once, key=key)
        finally:
            self._client.forget(key)

    async def _encode(self, io: Runtime, value: Any) -> bytes:
        try:
            return self._codec.encode((value,))
        except SynchronousOnlyOperation:
            if io is not ASYNCIO:
                raise
        # It holds a QuerySet, which can't run its query on an event loop.
        return await sync_to_async(self._codec.encode)((value,))

    async def _value(self, io: Runtime, value: Any, timeout: int | None) -> tuple[Argument, ...]:
        data = await self._encode(io, value)
        return (data,) if timeout is None else (data, b"EX", timeout)

    async def set_many(self, io: Runtime, values: Mapping[str, Any], timeout: int | None) -> bool:
        """False if Redis is down, and the cache is to do without it."""
        if timeout == 0:
            await self.delete_many(io, list(values), ())
            return True
        commands = [
            (b"SET", key, *await self._value(io, value, timeout)) for key, value in values.items()
        ]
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
                self._client.forget(key)
        return True

    async def _send_together(self, io: Runtime, commands: Sequence[Command]) -> list[Any]:
        router = self._client.router
        if len(commands) < 2 or self._client.target.cluster:
            return await router.send_all(io, commands)
        node = await router.locate(io, commands[0][1])
        return await router.send_to(io, node, [(b"MULTI",), *commands, (b"EXEC",)])

    async def add(self, io: Runtime, key: str, value: Any, timeout: int | None) -> bool:
        if timeout == 0:
            return not await self.has_key(io, key)
        arguments = await self._value(io, value, timeout)
        if await self._send(io, key, b"SET", key, *arguments, b"NX", once=True):
            return True
        if await self._send(io, key, b"TYPE", key) != _ENTRY:
            return False
        return bool(await self._send(io, key, b"EVAL", _ADD, 1, key, *arguments, once=True))

    async def incr(self, io: Runtime, key: str, delta: int) -> int:
        kind = await self._send(io, key, b"TYPE", key)
        if kind == _ENTRY and not await self._send(io, key, b"EVAL", _MAKE_PLAIN, 1, key):
            kind = b"none"
        if kind == b"none":
            raise ValueError(f"Key '{key}' not found.")
        count: int = await self._send(io, key, b"INCRBY", key, delta, once=True)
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
        self._check(await writes.invalidate(io, self._client, keys, options))

    async def clear(self, io: Runtime, prefix: str) -> bool:
        letter = PrefixLetter(prefix, self.core.options.of_invalidation(0, None), spare_locks=True)
        self._check(await writes.post_to_all(io, self._client, letter))
        return True

    async def invalidate(self, io: Runtime, keys: Sequence[str], tags: Sequence[str]) -> Delivery:
        client, options = self._client, self._invalidation
        deliveries = [await writes.invalidate(io, client, keys, options)]
        deliveries += [await writes.invalidate_tag(io, client, tag, options) for tag in tags]
        return Delivery.QUEUED if Delivery.QUEUED in deliveries else Delivery.SENT

    def _check(self, delivery: Delivery) -> None:
        """The stock back end raises, and its callers have no other way to tell."""
        if delivery is Delivery.QUEUED and self.core.options.on_outage == "raise":
            raise self._client.outbox.failure()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def to_ms(timeout: int | None) -> int | None:
    return None if timeout is None else timeout * 1000
