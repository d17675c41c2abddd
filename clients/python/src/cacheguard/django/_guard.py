"""Sends cacheguard's commands in place of a back end's final `GET`, `SET` and `DEL`.

Without an intent they are hand-written code's. They may be of a lock, a counter or a code, and none
of those may be lost.
"""

import asyncio
import re
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from redis import exceptions

from .._core import plain, writes
from .._core.cache import NOTHING, takes_any_hit
from .._core.client import Client
from .._core.invalidation import PrefixLetter
from .._core.outbox import KeyLetter
from .._io.commands import code_of
from .._io.runtime import BLOCKING, drive
from ._commands import Words, keys_in, stores_in
from ._intents import INTENT, Clearing, Filling, Reading
from ._server import Server
from ._work import Work, known_unit

Send = Callable[[], Any]

_DELETES = ("DEL", "UNLINK")
_WRITES = {"SET", "SETNX", "SETEX", "PSETEX", "MSET", "GETSET", "INCRBY", "DECRBY", "APPEND"}
# Django's own code sets these after a miss, so even a process's first such miss takes a lease.
_ALWAYS_SET = ("views.decorators.cache.", "template.cache.")


class Guard:
    def __init__(self, server: Server, is_replica: bool, is_routed: bool) -> None:
        self.server = server
        self.is_routed = is_routed
        self._is_replica = is_replica

    def execute(self, words: Words, as_it_is: Send) -> Any:
        if not self.server.is_on():
            return as_it_is()
        if words[0] == "GET" and isinstance(words[1], str):
            return self._get(words[1], as_it_is)
        if words[0] == "SCAN" and isinstance(INTENT.get(), Clearing) and words[1] in (0, "0"):
            self._void(words[3])
        keys = keys_in(words)
        if not keys and words[0] != "FLUSHDB":
            return as_it_is()
        with (work := Work()).entered():
            if words[0] in ("MGET", "EXISTS"):
                return self._look_for(words[0], keys, as_it_is, work)
            if words[0] in _DELETES:
                return self._delete(keys, as_it_is, work)
            return self._write([words], as_it_is, lambda: True, work)

    def execute_all(self, commands: Sequence[Words], as_it_is: Send, is_watching: bool) -> Any:
        if not commands or not self.server.is_on():
            return as_it_is()
        with (work := Work()).entered():
            if is_watching:
                return self._send(commands, as_it_is, work)
            return self._write(commands, as_it_is, lambda: [True] * len(commands), work)

    def _attempt(self, step: Coroutine[Any, Any, Any]) -> Any:
        """NOTHING if it fails."""
        try:
            return drive(step)
        except exceptions.RedisError as error:
            if not self.server.core.reader.loads_despite(error):
                self.server.check_after(error)
            return NOTHING

    def _despite_outage(self, send: Send, otherwise: Callable[[Exception], Any]) -> Any:
        try:
            return send()
        except exceptions.RedisError as error:
            if not self.server.core.reader.loads_despite(error):
                raise
            return otherwise(error)

    def _catch_up(self, keys: Sequence[str]) -> None:
        """A queued invalidation comes before anything else."""
        outbox = self.server.client.outbox
        for key in keys if outbox.size else ():
            drive(outbox.send_for(BLOCKING, key))

    def _get(self, key: str, as_it_is: Send) -> Any:
        server, intent = self.server, INTENT.get()
        if not isinstance(intent, Reading):
            return self._despite_outage(lambda: self._get_by_hand(key, as_it_is), lambda _: None)
        intent.place = place = server, key
        if place in intent.answers or (intent.only_locates and not intent.asks):
            return intent.answers.get(place)
        unit = known_unit()
        takes_any = takes_any_hit() and (unit is None or unit.sees_the_cache)
        takes_any = takes_any and not server.core.options.refresh_ms
        data = None
        if takes_any or intent.asks:
            data = self._despite_outage(lambda: self._read(key, as_it_is)[0], lambda _: None)
        intent.data = data
        intent.work = None if takes_any and data is not None else Work(needs_scope=True)
        return data

    def _read(self, key: str, as_it_is: Send) -> tuple[bytes | None, bytes | None]:
        """The value, or else a stamp. Only the primary's is of use."""
        core = self.server.core
        self._catch_up((key,))
        if core.local and (data := core.find_locally(key)) is not NOTHING:
            return data, None
        try:
            if core.local:
                reply = drive(core.reader.peek(BLOCKING, key))
                data = reply.value if reply.is_fresh else None
            else:
                data = as_it_is() if self._is_replica else None
            sent = drive(plain.read(BLOCKING, core.client, key)) if data is None else data
        except exceptions.RedisError as error:
            if core.reader.loads_despite(error):
                raise
            self.server.check_after(error)
            return as_it_is(), None
        if type(sent) is not bytes:
            return None, sent[2]
        core.stats.reads["hit"] += 1
        return sent, None

    def _get_by_hand(self, key: str, as_it_is: Send) -> bytes | None:
        core, unit = self.server.core, known_unit()
        if unit and (own := unit.unstored(core.client, key)) is not None:
            return own
        data, stamp = self._read(key, as_it_is)
        if data is not None:
            return data
        core.stats.reads["miss"] += 1
        if any(mark in key for mark in _ALWAYS_SET):
            core.client.shapes.presume(key)
        with Work().entered():
            may_wait = not _is_on_a_loop()
            data = self._attempt(plain.after_miss(BLOCKING, core, key, stamp, may_wait))
        return None if data is NOTHING else data

    def _look_for(self, name: str, keys: Sequence[str], as_it_is: Send, work: Work) -> Any:
        def send() -> Any:
            self._catch_up(keys)
            return as_it_is()

        client, unit = self.server.client, work.unit
        if name == "EXISTS":
            count = self._despite_outage(send, lambda _: 0)
            return count or sum(bool(unit and unit.unstored(client, key)) for key in keys)
        values = self._despite_outage(send, lambda _: [None] * len(keys))
        if unit is not None:
            values = [
                unit.unstored(client, key) or it for key, it in zip(keys, values, strict=True)
            ]
        if missed := [key for key, data in zip(keys, values, strict=True) if data is None]:
            self._attempt(plain.note_misses(BLOCKING, client, missed))
        return values

    def _write(self, commands: Sequence[Words], as_it_is: Send, done: Send, work: Work) -> Any:
        """`done` gives the reply for stores that weren't sent as they are."""
        client, intent = self.server.client, INTENT.get()
        stores = stores_in(commands, with_nx=isinstance(intent, Filling))
        if isinstance(intent, Filling):
            if stores and all(intent.takes((self.server, key)) for key in stores):
                intent.taken.update({(self.server, key): it for key, it in stores.items()})
                return done()
            stores = stores_in(commands, with_nx=False)
        is_fill = any(plain.follows_a_miss(client, key) for key in stores)
        if is_fill and self._attempt(plain.set_all(BLOCKING, client, stores)) is not NOTHING:
            return done()
        if not stores:
            return self._send(commands, as_it_is, work)

        def keep(error: Exception) -> Any:
            # The caller takes the old values for replaced.
            for key in stores:
                client.outbox.keep_despite(error, KeyLetter(key, (b"CACHE.INVALIDATE", key)))
            return done()

        return self._despite_outage(lambda: self._send(commands, as_it_is, work), keep)

    def _send(self, commands: Sequence[Words], as_it_is: Send, work: Work) -> Any:
        """As they are, with what must come before and after."""
        client = self.server.client
        named = [(words[0], key) for words in commands for key in keys_in(words)]
        deleted = [key for name, key in named if name in _DELETES]
        self._catch_up([key for _, key in named])
        if work.unit is not None:
            self._attempt(plain.before_delete(BLOCKING, client, deleted))
            replaced = stores_in(commands, with_nx=False).keys() | deleted
            for _, key in named:
                if key not in replaced:
                    self._attempt(work.unit.publish(BLOCKING, client, key))
        try:
            reply = as_it_is()
        finally:
            for _, key in named:
                client.forget(key)
        # What an `add` of the application's has stored may be a lock, and anything else a row.
        is_lock = reply is True and "NX" in commands[0][3:] and INTENT.get() is None
        for name, key in named:
            if name in _DELETES:
                plain.note_delete(client, key)
            elif name in _WRITES and reply is not None:
                plain.note_write(client, key, is_conditional=not is_lock)
            elif name.startswith("EVAL"):
                _note_script(client, key, work, has_result=reply is not None)
        if any(words[0] == "FLUSHDB" for words in commands):
            client.forget(None)
            plain.note_clear(client, PrefixLetter("", ()))
        return reply

    def _delete(self, keys: Sequence[str], as_it_is: Send, work: Work) -> Any:
        core = self.server.core
        options = core.options.of_invalidation(None, None)
        if options or self.server.rides_out_outages:
            # The settings ask for what only an invalidation can do.
            looks = drive(
                core.client.router.send_all(BLOCKING, [(b"CACHE.GET", it) for it in keys])
            )
            if not any(code_of(look) == "WRONGTYPE" for look in looks):
                delivery = drive(writes.invalidate(BLOCKING, core, keys, options))
                self.server.check(delivery)
                return sum(isinstance(look, list) and look[0] == b"hit" for look in looks)
        return self._send([("DEL", *keys)], as_it_is, work)

    def _void(self, pattern: Any) -> None:
        """For the keys that are missing now, and about to be filled with an older row."""
        with Work().entered():
            self._attempt(self.server.client.router.send(BLOCKING, (b"CACHE.VOID", pattern)))
            if isinstance(pattern, str):
                prefix = re.split(r"[\\*?\[]", pattern)[0]
                plain.note_clear(self.server.client, PrefixLetter(prefix, (), pattern))


def _note_script(client: Client, key: str, work: Work, has_result: bool) -> None:
    """It may have deleted the key, or counted on it, as django-redis's `incr` does."""
    if work.scope is not None:
        work.scope.forget_stamp((client.place, key))
    if work.unit is not None and has_result:
        work.unit.note_overwrite(client, key)


def _is_on_a_loop() -> bool:
    """A wait would hold up the task that has the lease."""
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
