"""Takes the place of Django's Redis client, which gets final keys and owns the serializer.

Django makes one for each thread or task, so a serializer needn't be safe to share.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from asgiref.sync import sync_to_async
from django.core.cache.backends.redis import RedisCacheClient, RedisSerializer
from django.core.exceptions import SynchronousOnlyOperation

from .._core.cache import NOTHING
from .._core.query import RUNNING
from .._io.runtime import ASYNCIO, BLOCKING, Runtime, drive
from ..codecs import BYTES
from ._settings import store_for


class ProtectedClient(RedisCacheClient):
    """`get_client` is still Django's, for an application that sends commands of its own."""

    _serializer: Any

    def __init__(self, params: Mapping[str, Any], servers: list[str], **options: Any) -> None:
        super().__init__(servers, **options)
        self.store = store_for(self, params, options)

    def encode(self, value: Any) -> bytes:
        return BYTES.encode(self._serializer.dumps(value))

    def decode(self, data: bytes) -> Any:
        return self._serializer.loads(data)

    async def _serializing(self, io: Runtime, step: Callable[[Any], Any], argument: Any) -> Any:
        """Django runs a serializer on the request's thread, where it can find a tenant's secret."""
        if io is not ASYNCIO:
            return step(argument)
        if type(self._serializer) is RedisSerializer:
            # Unless it meets a QuerySet, which can't run its query on an event loop.
            with suppress(SynchronousOnlyOperation):
                return step(argument)
        return await sync_to_async(step)(argument)

    async def get_or_set(
        self, io: Runtime, key: str, default: Callable[[], Any], timeout: int | None
    ) -> Any:
        has_run = False

        async def load() -> bytes | Unstored:
            nonlocal has_run
            has_run = True
            value, query = await io.call(default), RUNNING.get()
            if query is None or not query.is_cacheable(key):
                return Unstored(value)
            # A QuerySet runs its query only when it is pickled, so that is part of the load.
            data: bytes = await self._serializing(io, self.encode, value)
            return data

        undecodable = None
        for _ in range(2):
            found = await self.store.read_through(io, key, load, timeout, undecodable)
            if found is NOTHING:
                break
            if not isinstance(found, bytes):
                # None: a gate has ruled the key out.
                return found and found.value
            try:
                return await self._serializing(io, self.decode, found)
            except Exception:
                if has_run:
                    raise
            undecodable = found
        # If it is undecodable once more, another version of the application keeps writing it.
        return await io.call(default)

    def get(self, key: Any, default: Any) -> Any:
        data = drive(self.store.get(BLOCKING, key))
        return default if data is None else self.decode(data)

    def get_many(self, keys: Iterable[Any]) -> dict[Any, Any]:
        found = drive(self.store.get_many(BLOCKING, list(keys)))
        return {key: self.decode(data) for key, data in found.items()}

    def has_key(self, key: Any) -> bool:
        return drive(self.store.has_key(BLOCKING, key))

    def set(self, key: Any, value: Any, timeout: Any) -> None:
        self.set_many({key: value}, timeout)

    def set_many(self, data: Mapping[Any, Any], timeout: Any) -> Any:
        """False if Redis is down, and the cache is to do without it."""
        values = {key: self.encode(value) for key, value in data.items()}
        return drive(self.store.set_many(BLOCKING, values, timeout))

    def add(self, key: Any, value: Any, timeout: Any) -> bool:
        return drive(self.store.add(BLOCKING, key, self.encode(value), timeout))

    def touch(self, key: Any, timeout: Any) -> bool:
        return drive(self.store.touch(BLOCKING, key, timeout))

    def incr(self, key: Any, delta: int) -> int:
        return drive(self.store.incr(BLOCKING, key, delta))

    def delete(self, key: Any) -> bool:
        return drive(self.store.delete(BLOCKING, key))

    def delete_many(self, keys: Iterable[Any]) -> None:
        drive(self.store.delete_many(BLOCKING, list(keys)))


@dataclass(frozen=True)
class Unstored:
    """A result that its loader has kept out of the cache."""

    value: Any
