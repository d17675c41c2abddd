"""Asks for values or leases, and works round a server that can't grant a lease just now."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from redis.exceptions import ClusterError, ResponseError

from .connections import REDIS_ERRORS, Argument, Connections

# Gives, for a cache key, the gate's key and the item to look for in it.
Gate = Callable[[str], tuple[str, Argument]]

WRITES_REFUSED = {"READONLY", "MISCONF", "NOREPLICAS", "OOM"}


class Reply(NamedTuple):
    status: str
    value: bytes | None
    token: bytes | None
    ms: int


class Reader:
    """Reads under one GROUP: its leases count as one load, so one query must fill them all."""

    def __init__(self, redis: Connections, options: Sequence[Argument], gate: Gate | None) -> None:
        self._redis = redis
        self._options = [*options, "GROUP", uuid.uuid4().hex]
        self._gate = gate

    def read(self, keys: Sequence[str]) -> dict[str, Reply | Exception]:
        """An error is returned, not raised, so that the other keys' leases aren't abandoned."""
        answers = self._redis.send_all([self._gated(key) for key in keys])
        return {key: self._recover(key, answer) for key, answer in zip(keys, answers, strict=True)}

    def wait(self, key: str, deadline: float) -> Reply | Exception:
        """Follows a `wait` or `shed` from read(), so the gate has had its say."""
        command = [*self._ungated(key), "RELAY"]
        answer = _attempt(lambda: self._redis.send_blocking(*command, deadline=deadline))
        return self._recover(key, answer)

    def _ungated(self, key: str) -> list[Argument]:
        return ["CACHE.GETORMARK", key, *self._options]

    def _gated(self, key: str) -> list[Argument]:
        if self._gate is None:
            return self._ungated(key)
        return ["CACHE.GETORMARKIF", key, *self._gate(key), *self._options]

    def _recover(self, key: str, answer: Any) -> Reply | Exception:
        # While a slot moves, a command with two keys gets TRYAGAIN. redis-py repeats it, and
        # then reports a bare ClusterError.
        if type(answer) is ClusterError:
            answer = _attempt(lambda: self._redis.send(*self._ungated(key)))
        if isinstance(answer, ResponseError) and answer.status_code in WRITES_REFUSED:
            answer = _attempt(lambda: self._redis.send("CACHE.GET", key))
        if isinstance(answer, Exception):
            return answer
        status, value, token, ms = answer
        return Reply(status.decode(), value, token, ms)


def _attempt(send: Callable[[], Any]) -> Any:
    try:
        return send()
    except REDIS_ERRORS as error:
        return error
