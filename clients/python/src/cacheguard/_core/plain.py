"""A framework's own `get`, `set` and `delete`. They may be of a lock, a counter or a code."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from .._io.commands import Command
from .._io.runtime import Runtime
from .._reply import Reply
from .cache import CacheCore
from .client import Client
from .invalidation import PrefixLetter
from .load import Grant
from .patience import HOLDING_A_CONNECTION
from .query import RUNNING
from .reader import Ask
from .scope import RequestScope, current_scope
from .unit import current_unit


async def _send(io: Runtime, client: Client, key: str, command: Command) -> Any:
    if client.outbox.size:
        await client.outbox.send_for(io, key)
    return await client.router.send(io, command)


async def read(io: Runtime, client: Client, key: str) -> Any:
    """A fresh value's bytes, or else the reply with its stamp."""
    return await _send(io, client, key, (b"CACHE.READ", key))


async def after_miss(
    io: Runtime, cache: CacheCore[bytes], key: str, stamp: bytes | None, may_wait: bool = True
) -> bytes | None:
    client, scope, parent = cache.client, current_scope(), RUNNING.get()
    if not (scope and scope.note_miss((client.place, key), stamp) and may_wait):
        return None
    if key not in client.shapes or (parent and parent.is_loading(client, key)):
        return None
    return await _wait_or_lease(io, cache, scope, key)


async def _wait_or_lease(
    io: Runtime, cache: CacheCore[bytes], scope: RequestScope, key: str
) -> bytes | None:
    """Whatever else than a value or a lease comes, it is the miss that it was."""
    reader, ask = cache.reader, Ask(None)
    answer = (await reader.ask(io, [key], ask))[key]
    may_wait = not scope.has_waited_in_vain and reader.patience(key).total_ms
    if isinstance(answer, Reply) and answer.status == "wait" and may_wait:
        deadline = time.monotonic() + HOLDING_A_CONNECTION.total_ms / 1000
        answer = await reader.wait(io, key, ask, answer, HOLDING_A_CONNECTION, deadline)
        scope.has_waited_in_vain = not (isinstance(answer, Reply) and answer.is_fresh)
    if isinstance(answer, Grant):
        scope.leases[cache.client.place, key] = cache.client, answer.load
        if scope.has_ended:
            scope.end()
    value = answer.value if isinstance(answer, Reply) and answer.is_fresh else None
    if value is not None:
        # The application has seen no miss.
        scope.stamps.pop((cache.client.place, key), None)
    return value


async def note_misses(io: Runtime, client: Client, keys: Sequence[str]) -> None:
    """For the keys that a `get_many` has missed. One stamp serves all those of a node."""
    if (scope := current_scope()) is None:
        return
    stamps: dict[object, bytes | None] = {}
    for key in keys:
        if stamps.get(node := client.router.topology.node_of(key)) is None:
            sent = await client.router.send(io, (b"CACHE.READ", key))
            stamps[node] = None if type(sent) is bytes else sent[2]
        scope.note_miss((client.place, key), stamps[node])


def _stamp_of(client: Client, key: str) -> bytes | None:
    scope = current_scope()
    return scope.stamps.get((client.place, key)) if scope else None


def follows_a_miss(client: Client, key: str) -> bool:
    return _stamp_of(client, key) is not None


async def set_all(
    io: Runtime, client: Client, values: Mapping[str, tuple[bytes, int | None]]
) -> None:
    """Each value comes with its milliseconds."""
    commands: list[Command] = []
    for key, (data, ttl_ms) in values.items():
        life = () if ttl_ms is None else (b"PX", ttl_ms)
        if (stamp := _stamp_of(client, key)) is None:
            commands.append((b"SET", key, data, *life))
        else:
            terms = (*life, b"JITTER", 0) if life else (b"PERSIST",)
            commands.append((b"CACHE.SETJ", key, data, *terms, b"SINCE", stamp))
            client.shapes.note(key, True)
        if client.outbox.size:
            await client.outbox.send_for(io, key)
    try:
        replies = await client.router.send_all(io, commands)
    finally:
        for key in values:
            client.forget(key)
    for key, reply in zip(values, replies, strict=True):
        if isinstance(reply, Exception):
            raise reply
        note_write(client, key, is_conditional=follows_a_miss(client, key))


def note_write(client: Client, key: str, is_conditional: bool = False) -> None:
    """After a write that is sent as it is, such as `add` or `incr`."""
    client.repeats.drop(key)
    if unit := current_unit():
        unit.note_overwrite(client, key)
    if scope := current_scope():
        if is_conditional:
            scope.note_fill((client.place, key))
        scope.forget_miss((client.place, key), is_written=not is_conditional)


async def before_delete(io: Runtime, client: Client, keys: Sequence[str]) -> None:
    """It opens no change if the request has written the key as it is, and may release a lock."""
    scope, unit = current_scope(), current_unit()
    if unit is not None:
        written = scope.written if scope else set()
        rows = [
            it for it in keys if unit.has_changed(client, it) or (client.place, it) not in written
        ]
        if rows:
            await unit.change(io, client, rows, None, needs_redis=True)


def note_delete(client: Client, key: str) -> None:
    if scope := current_scope():
        scope.note_delete((client.place, key))


def note_clear(client: Client, letter: PrefixLetter) -> None:
    """For a delete of all the keys that `letter` would find."""
    if unit := current_unit():
        # A failover mustn't repeat it, since it may take locks.
        letter.may_repeat = False
        unit.clear_again_at_end(client, letter)
    if scope := current_scope():
        scope.forget_misses("")
        scope.note_broad_invalidation()
