"""A framework's own `get`, `set` and `delete`. They may be of a lock, a counter or a code."""

import time
from collections.abc import Sequence
from typing import Any

from .._io.commands import Command
from .._io.runtime import Runtime
from .._reply import Reply
from .cache import CacheCore
from .client import Client
from .load import Grant
from .patience import HOLDING_A_CONNECTION
from .reader import Ask
from .scope import RequestScope, current_scope
from .unit import current_unit


async def _send(io: Runtime, client: Client, key: str, command: Command) -> Any:
    if client.outbox.size:
        await client.outbox.send_for(io, key)
    return await client.router.send(io, command)


async def get(io: Runtime, cache: CacheCore[bytes], key: str) -> bytes | None:
    client, scope = cache.client, current_scope()
    sent = await _send(io, client, key, (b"CACHE.READ", key))
    if type(sent) is bytes:
        return sent
    if scope and scope.note_miss((client.place, key), sent[2]) and key in client.shapes:
        return await _wait_or_lease(io, cache, scope, key)
    return None


async def _wait_or_lease(
    io: Runtime, cache: CacheCore[bytes], scope: RequestScope, key: str
) -> bytes | None:
    """Whatever else than a value or a lease comes, it is the miss that it was."""
    reader, ask = cache.reader, Ask(None)
    answer = (await reader.ask(io, [key], ask))[key]
    if isinstance(answer, Reply) and answer.status == "wait" and reader.patience(key).total_ms:
        deadline = time.monotonic() + HOLDING_A_CONNECTION.total_ms / 1000
        answer = await reader.wait(io, key, ask, answer, HOLDING_A_CONNECTION, deadline)
    if isinstance(answer, Grant):
        scope.leases[cache.client.place, key] = cache.client, answer.load
        if scope.has_ended:
            scope.end()
    return answer.value if isinstance(answer, Reply) and answer.is_fresh else None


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


async def set_(io: Runtime, client: Client, key: str, data: bytes, ttl_ms: int | None) -> None:
    scope, place = current_scope(), (client.place, key)
    stamp = scope.stamps.get(place) if scope else None
    life = () if ttl_ms is None else (b"PX", ttl_ms)
    command: Command = (b"SET", key, data, *life)
    if stamp is not None:
        terms = (*life, b"JITTER", 0) if life else (b"PERSIST",)
        command = (b"CACHE.SETJ", key, data, *terms, b"SINCE", stamp)
        client.shapes.note(key, True)
    try:
        await _send(io, client, key, command)
    finally:
        client.forget(key)
    note_write(client, key, is_conditional=stamp is not None)


def note_write(client: Client, key: str, is_conditional: bool = False) -> None:
    """After a write that is sent as it is, such as `add` or `incr`."""
    client.repeats.drop(key)
    if unit := current_unit():
        unit.note_overwrite(client, key)
    if scope := current_scope():
        scope.forget_miss((client.place, key), is_written=not is_conditional)


async def delete(io: Runtime, client: Client, key: str) -> bool:
    """Whether the key had a value. It is never sent again, since it could remove another's lock."""
    scope, unit, place = current_scope(), current_unit(), (client.place, key)
    if unit and (unit.has_changed(client, key) or not (scope and place in scope.written)):
        await unit.change(io, client, [key], None, needs_redis=True)
    try:
        was_there = await client.router.send(io, (b"DEL", key), once=True)
    finally:
        client.forget(key)
    if scope:
        scope.note_delete(place)
    return bool(was_there)
