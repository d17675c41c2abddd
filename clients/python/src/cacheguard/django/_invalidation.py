"""Invalidations that the application declares, by key or by tag."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from django.core.cache.backends.dummy import DummyCache
from django.utils.functional import Promise

from .._core import writes
from .._core.cache import NOTHING
from .._core.checks import check_several, check_tag
from .._core.outbox import Delivery
from .._io.runtime import BLOCKING, drive
from ._intents import Reading, within
from ._server import Server
from ._work import Work


def _check_keys(keys: Iterable[Any]) -> None:
    """Django makes a key of any object's text, so a list would invalidate nothing."""
    for key in keys:
        if isinstance(key, Iterable) and not isinstance(key, str | bytes | tuple | Promise):
            raise TypeError("give each key as an argument of its own, as with *keys")


def invalidation(
    backend: Any, keys: Sequence[Any], tags: Iterable[str], version: int | None
) -> Callable[[], Delivery]:
    """Checks and makes the keys now, since the tenant may be another by the commit."""
    check_several("tags", tags)
    _check_keys(keys)
    checked = [check_tag(tag) for tag in tags]
    servers = backend._servers_on() if hasattr(backend, "_servers_on") else []
    if servers:
        places = [_place_of(backend, key, version) for key in keys]
        return lambda: drive(_invalidate(servers, places, checked))
    if checked and not isinstance(backend, DummyCache):
        raise TypeError(
            f"This {type(backend).__name__} stores no tags, so it can't invalidate by one. "
            "Name the keys, or use a cache that cacheguard protects"
        )

    def delete() -> Delivery:
        backend.delete_many(keys, version=version)
        return Delivery.SENT

    return delete


def _place_of(backend: Any, key: Any, version: int | None) -> tuple[Server, str]:
    """The back end's own `get` knows the key, and its shard."""
    reading = Reading(asks=not backend._reads_one_key, only_locates=True)
    with suppress(Exception):
        drive(within(BLOCKING, reading, lambda: backend.get(key, NOTHING, version=version)))
    return reading.place or (backend._servers_on()[0], backend.make_key(key, version))


async def _invalidate(
    servers: list[Server], places: list[tuple[Server, str]], tags: list[str]
) -> Delivery:
    deliveries = []
    with Work().entered():
        for server in dict.fromkeys([*servers, *(server for server, _ in places)]):
            options = server.core.options.of_invalidation(None, None)
            keys = [key for own, key in places if own is server]
            deliveries.append(await writes.invalidate(BLOCKING, server.core, keys, options))
            for tag in tags:
                deliveries.append(
                    await writes.invalidate_tag(BLOCKING, server.client, tag, options)
                )
    return Delivery.QUEUED if Delivery.QUEUED in deliveries else Delivery.SENT
