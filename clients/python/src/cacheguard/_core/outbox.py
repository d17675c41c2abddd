"""The writes that Redis was down for. They are sent when it is back, before what they bear on."""

import enum
import threading
from collections.abc import Hashable
from concurrent.futures import Future
from typing import Protocol, cast

from .._io.background import Timers, log, start_thread
from .._io.commands import Command, code_of, is_outage
from .._io.node import Node
from .._io.router import Router
from .._io.runtime import BLOCKING, Runtime, drive
from ..errors import RedisDown

_RETRY_S = 0.1


class Delivery(enum.Enum):
    SENT = "sent"
    #: Redis is down. It is sent when Redis is back, unless this process ends first.
    QUEUED = "queued"


class Letter(Protocol):
    """A write that is safe to repeat."""

    #: The one key that it bears on; None if it may bear on many.
    key: str | None
    #: Tells it from others with that key.
    identity: Hashable
    #: After a failover.
    may_repeat: bool

    async def send(self, io: Runtime, router: Router) -> None: ...

    def again(self) -> "Letter":
        """The same, yet to be sent."""
        ...

    def has_reached(self, node: Node | None) -> bool: ...

    def bears_on(self, key: str) -> bool: ...


class KeyLetter:
    def __init__(self, key: str, command: Command) -> None:
        self.key: str | None = key
        self.identity: Hashable = tuple(command)
        self.command = command
        self.may_repeat = command[0] == b"CACHE.INVALIDATE"

    async def send(self, io: Runtime, router: Router) -> None:
        await router.send(io, self.command)

    def again(self) -> Letter:
        return KeyLetter(cast(str, self.key), self.command)

    def has_reached(self, node: Node | None) -> bool:
        return False

    def bears_on(self, key: str) -> bool:
        return key == self.key


class Outbox:
    def __init__(self, router: Router, timers: Timers, capacity: int) -> None:
        self._router = router
        self._timers = timers
        self._capacity = capacity
        self._mutex = threading.Lock()
        self._letters: dict[str | None, dict[Hashable, Letter]] = {}
        #: For each node, the letters for many keys that may not have reached it.
        self._owed: dict[Node | None, dict[Hashable, Letter]] = {}
        self._flush: Future[None] | None = None
        self._is_retry_due = False
        self._failure: Exception = RedisDown("Redis is down")
        self.size = 0
        self.is_closed = False

    async def post(self, io: Runtime, *letters: Letter) -> Delivery:
        """Each is tried, whatever becomes of the others. Those to keys go in one pipeline."""
        to_keys = [letter for letter in letters if isinstance(letter, KeyLetter)]
        try:
            replies = await self._router.send_all(io, [letter.command for letter in to_keys])
            outcomes: list[tuple[Letter, object]] = list(zip(to_keys, replies, strict=True))
            for letter in letters:
                if not isinstance(letter, KeyLetter):
                    try:
                        await letter.send(io, self._router)
                    except Exception as error:
                        outcomes.append((letter, error))
        except BaseException:
            # The change that they follow is committed, whatever became of the caller.
            for letter in letters:
                self.keep(letter)
            raise
        delivery, failure = Delivery.SENT, None
        for letter, outcome in outcomes:
            try:
                if isinstance(outcome, Exception):
                    delivery = self.keep_despite(outcome, letter)
            except Exception as error:
                failure = error
        if failure is not None:
            raise failure
        return delivery

    def keep_despite(self, error: Exception, letter: Letter) -> Delivery:
        """Raises the error, unless it is an outage and there is room for the letter."""
        if not is_outage(error) or self.is_closed:
            raise error
        self._failure = error.with_traceback(None)
        if not self.keep(letter):
            error.add_note(f"{self._capacity} writes wait already, so this one is lost.")
            raise error
        return Delivery.QUEUED

    def keep(self, letter: Letter) -> bool:
        with self._mutex:
            is_new = letter.identity not in self._letters.get(letter.key, ())
            if is_new and self.size >= self._capacity:
                return False
            self._letters.setdefault(letter.key, {})[letter.identity] = letter
            for owed in self._owed.values() if letter.key is None else ():
                owed[letter.identity] = letter
            self.size += is_new
            self._retry_later()
        return True

    def has_letter_to(self, key: str) -> bool:
        return key in self._letters

    def has_any_for(self, key: str) -> bool:
        node = self._router.topology.node_of(key)
        with self._mutex:
            if key in self._letters or None not in self._letters:
                return key in self._letters
            # So that a read of a healthy shard doesn't go through all that waits for another.
            owed = self._owed.get(node, self._letters[None])
            if any(it.bears_on(key) and not it.has_reached(node) for it in owed.values()):
                return True
            self._owed[node] = {name: it for name, it in owed.items() if not it.has_reached(node)}
            return False

    async def send_for(self, io: Runtime, key: str) -> None:
        """Raises if something that bears on the key still can't be sent."""
        # A round that is under way may have begun before the letter came, or Redis came back.
        for _ in range(2):
            if self.has_any_for(key):
                await io.wait(self.flush(), self._router.timeout)
        if self.has_any_for(key):
            raise self.failure()

    def failure(self, write: str = "An invalidation") -> Exception:
        return RedisDown(f"{write} is still queued: {self._failure}")

    def flush(self) -> Future[None]:
        with self._mutex:
            if self._flush is None:
                done: Future[None] = Future()
                start_thread(lambda: self._send_all(done))
                self._flush = done
            return self._flush

    def _retry_later(self) -> None:
        def retry() -> None:
            self._is_retry_due = False
            self.flush()

        if self.size and not self._is_retry_due and not self.is_closed:
            self._is_retry_due = True
            self._timers.after(_RETRY_S, retry)

    def _send_all(self, done: Future[None]) -> None:
        with self._mutex:
            letters = [letter for each in self._letters.values() for letter in each.values()]
        # Thousands of letters needn't each find out that their server is still down.
        down: set[Node | None] = set()
        topology = self._router.topology
        for letter in letters:
            nodes = [topology.node_of(letter.key)] if letter.key is not None else topology.primaries
            left = {node for node in nodes or [None] if not letter.has_reached(node)}
            if not (left and left <= down) and not self._send(letter):
                down.update(node for node in left if not letter.has_reached(node))
        with self._mutex:
            self._flush = None
            self._retry_later()
        done.set_result(None)

    def _send(self, letter: Letter) -> bool:
        """False if its server would take no other letter either. A full one still takes most."""
        try:
            drive(letter.send(BLOCKING, self._router))
        except Exception as error:
            if is_outage(error):
                self._failure = error.with_traceback(None)
                return code_of(error) == "OOM"
            log.warning("Redis refused a write that was queued: %s", error)
        with self._mutex:
            # An equal one that came meanwhile must still be sent.
            same_key = self._letters.get(letter.key, {})
            if same_key.get(letter.identity) is letter:
                del same_key[letter.identity]
                self.size -= 1
                if not same_key:
                    del self._letters[letter.key]
                for owed in self._owed.values() if letter.key is None else ():
                    owed.pop(letter.identity, None)
                if None not in self._letters:
                    self._owed.clear()
        return True
