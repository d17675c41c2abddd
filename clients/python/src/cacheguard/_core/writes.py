"""Puts and invalidations: at once, or as part of the transaction that is open."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._io.commands import Argument
from .._io.runtime import Runtime
from .._reply import Reply
from .cache import CacheCore
from .checks import check_several, check_tag, check_whole
from .client import Client
from .invalidation import PrefixLetter, TagLetter
from .outbox import Delivery, KeyLetter, Letter
from .scope import current_scope
from .unit import current_unit


async def put(
    io: Runtime, cache: CacheCore[Any], key: str, row: Any, ttl_ms: int | None, tags: Iterable[str]
) -> Delivery:
    check_several("tags", tags)
    if ttl_ms is not None:
        check_whole(1, ttl_ms=ttl_ms)
    client, options = cache.client, cache.options
    ttl_ms = ttl_ms or (options.null_ttl_ms if row is None else options.ttl_ms)
    data, checked = options.round_trip(key, row)[0], set(map(check_tag, tags))
    write = options.write(key, data, ttl_ms, checked)
    if (unit := current_unit()) is not None:
        delivery = await invalidate(io, cache, [key], options.of_invalidation(0, None))
        unit.write_through(client, key, write, Reply.of_row(data, checked))
        return delivery
    client.repeats.drop(key)
    # A value that can't be written leaves an old one, which must go when Redis is back.
    letter = KeyLetter(key, (b"CACHE.INVALIDATE", key))
    try:
        if client.outbox.size:
            await client.outbox.send_for(io, key)
        await client.router.send(io, write)
    except Exception as error:
        return client.outbox.keep_despite(error, letter)
    except BaseException:
        client.outbox.keep(letter)
        raise
    finally:
        client.forget(key)
    return Delivery.SENT


async def invalidate(
    io: Runtime, cache: CacheCore[Any], keys: Sequence[str], options: tuple[Argument, ...]
) -> Delivery:
    if not all(isinstance(key, str) for key in keys):
        raise TypeError("give each key as a string of its own: invalidate(*keys)")
    if (unit := current_unit()) is not None:
        needs_redis = cache.options.on_outage == "raise"
        return await unit.change(io, cache.client, keys, options, needs_redis)
    delivery = await cache.client.declare(io, letters_to(keys, options))
    if scope := current_scope():
        for key in keys:
            scope.note_invalidation((cache.client.place, key))
    return delivery


def letters_to(keys: Sequence[str], options: tuple[Argument, ...]) -> list[Letter]:
    return [KeyLetter(key, (b"CACHE.INVALIDATE", key, *options)) for key in keys]


async def invalidate_tag(
    io: Runtime, client: Client, tag: str, options: tuple[Argument, ...]
) -> Delivery:
    return await _post_to_all(io, client, TagLetter(check_tag(tag), options))


async def invalidate_prefix(
    io: Runtime, client: Client, prefix: str, options: tuple[Argument, ...]
) -> Delivery:
    if not prefix:
        raise ValueError("the prefix is empty, which would remove every key")
    if scope := current_scope():
        scope.forget_misses(prefix)
    return await _post_to_all(io, client, PrefixLetter(prefix, options))


async def _post_to_all(io: Runtime, client: Client, letter: Letter) -> Delivery:
    if (unit := current_unit()) is not None:
        unit.repeat_at_end(client, letter)
    delivery = await client.declare(io, [letter])
    if scope := current_scope():
        scope.note_broad_invalidation()
    return delivery
