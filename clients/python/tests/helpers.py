"""Loaders, and ways to put a key in a state."""

from typing import Any, NoReturn

import pytest

from cacheguard import Cache, Connections, Unavailable
from deployment import LONG_MS

KEYS = [f"goods:{number}" for number in range(8)]


def no_query(*_: object) -> NoReturn:
    pytest.fail("The database was queried")


def broken_query(*_: object) -> NoReturn:
    raise OSError("the database is down")


class Table:
    """Has a row for every key but goods:0, and records its queries."""

    def __init__(self) -> None:
        self.queries: list[list[str]] = []

    def __call__(self, keys: list[str]) -> dict[str, bytes]:
        self.queries.append(keys)
        return {key: key.encode() for key in keys if key != "goods:0"}


def take_lease(redis: Connections, key: str) -> bytes:
    status, _, token, _ = redis.send("CACHE.GETORMARK", key, "LEASE", LONG_MS)
    assert status == b"lease"
    return bytes(token)


def inspect(redis: Connections, key: str, field: str) -> Any:
    return redis.send("CACHE.INSPECT", key)[field.encode()]


def store_stale(redis: Connections, key: str) -> None:
    redis.send("SET", key, "old")
    redis.send("CACHE.INVALIDATE", key, "SOFT", LONG_MS)


def refusal(cache: Cache, key: str, caller: str | None = None) -> Unavailable:
    with pytest.raises(Unavailable) as raised:
        cache.get_or_load(key, no_query, caller=caller)
    return raised.value
