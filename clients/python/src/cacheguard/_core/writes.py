"""Puts and invalidations, in Redis and in this process's local levels."""

from collections.abc import Iterable, Sequence
from typing import Any

from .._io.commands import Argument
from .._io.runtime import Runtime
from .cache import CacheCore
from .checks import check_several, check_tag, check_whole
from .client import Client
from .invalidation import PrefixLetter, TagLetter
from .outbox import Delivery, KeyLetter, Letter


async def put(
    io: Runtime, cache: CacheCore[Any], key: str, row: Any, ttl_ms: int | None, tags: Iterable[str]
) -> Delivery:
    check_several("tags", tags)
    if ttl_ms is not None:
        check_whole(1, ttl_ms=ttl_ms)
    client, options = cache.client, cache.options
    ttl_ms = ttl_ms or (options.null_ttl_ms if row is None else options.ttl_ms)
    write = options.write(key, cache.round_trip(key, row)[0], ttl_ms, set(map(check_tag, tags)))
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
    io: Runtime, client: Client, keys: Sequence[str], options: tuple[Argument, ...]
) -> Delivery:
    if not all(isinstance(key, str) for key in keys):
        raise TypeError("give each key as a string of its own: invalidate(*keys)")
    letters = [KeyLetter(key, (b"CACHE.INVALIDATE", key, *options)) for key in keys]
    delivery, failure = Delivery.SENT, None
    try:
        replies = await client.router.send_all(io, [letter.command for letter in letters])
        for letter, reply in zip(letters, replies, strict=True):
            try:
                if isinstance(reply, Exception):
                    delivery = client.outbox.keep_despite(reply, letter)
            except Exception as error:
                failure = error
    except BaseException:
        # The change that it follows is committed, whatever became of the caller.
        for letter in letters:
            client.outbox.keep(letter)
        raise
    finally:
        # Afterwards, since a read that was under way could otherwise bring the old value back.
        for key in keys:
            client.forget(key)
    if failure is not None:
        raise failure
    return delivery


async def invalidate_tag(
    io: Runtime, client: Client, tag: str, options: tuple[Argument, ...]
) -> Delivery:
    return await post_to_all(io, client, TagLetter(check_tag(tag), options))


async def invalidate_prefix(
    io: Runtime, client: Client, prefix: str, options: tuple[Argument, ...]
) -> Delivery:
    if not prefix:
        raise ValueError("the prefix is empty, which would remove every key")
    return await post_to_all(io, client, PrefixLetter(prefix, options))


async def post_to_all(io: Runtime, client: Client, letter: Letter) -> Delivery:
    """The local levels don't know their values' tags, so they forget everything."""
    try:
        return await client.outbox.post(io, letter)
    finally:
        client.forget(None)
