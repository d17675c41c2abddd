"""The library's own errors. A server's other errors, and a loader's, reach the caller unchanged."""

from typing import Any

from redis import exceptions

from ._reply import Reply


class CacheguardError(Exception):
    """The base of them all."""


class Unavailable(CacheguardError):
    """There is no value, and this caller may not query: degrade, or refuse if `denied`."""

    def __init__(self, key: str, reply: Reply) -> None:
        super().__init__(f"{key} is unavailable: {reply.status}")
        self.key = key
        self.status = reply.status
        #: The policy's FALLBACK, as it was set; the codec doesn't see it.
        self.fallback = reply.value
        #: When to ask again; -1 if never.
        self.retry_ms = reply.ms

    def __reduce__(self) -> tuple[Any, ...]:
        # Task queues and process pools pickle errors.
        return type(self), (self.key, Reply(self.status, self.fallback, None, self.retry_ms))


class SelfRead(CacheguardError, RuntimeError):
    """A loader read the key that it is loading, and would have waited for itself."""


class CodecError(CacheguardError, ValueError):
    """A row can't be stored in a form that a hit would give back."""


class RedisDown(exceptions.ConnectionError, exceptions.TimeoutError, CacheguardError):
    """Redis can't be reached, has gone silent or can't serve just now."""


class ModuleMissing(exceptions.ResponseError, CacheguardError):
    """The server doesn't know cacheguard's commands."""


class LockBusy(CacheguardError):
    """Someone else held the lock for the whole wait."""


class LockLost(CacheguardError):
    """The lock ended, or may have, before the work did."""
