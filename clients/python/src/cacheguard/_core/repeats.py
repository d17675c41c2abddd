"""Sends the last minute's invalidations again when a primary turns out to be another run.

A replica that was promoted, or a server that started from its snapshot, may never have had them.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from redis import exceptions

from .._io.background import Timers, start_thread
from .._io.commands import as_map
from .._io.node import Node
from .._io.router import Router
from .._io.runtime import BLOCKING, drive
from .outbox import Letter

_KEPT_S = 60
_CHECK_S = 1


class Repeats:
    def __init__(
        self, router: Router, timers: Timers, capacity: int, post: Callable[[list[Letter]], object]
    ) -> None:
        self._router = router
        self._timers = timers
        self._capacity = capacity
        self._post = post
        self._mutex = threading.Lock()
        self._recent: OrderedDict[Hashable, tuple[float, Letter]] = OrderedDict()
        self._is_watching = False
        self.is_closed = False

    def note(self, letters: Sequence[Letter]) -> None:
        with self._mutex:
            for letter in letters:
                name = letter.identity if letter.key is None else letter.key
                self._recent[name] = time.monotonic(), letter
                self._recent.move_to_end(name)
            while len(self._recent) > self._capacity:
                self._recent.popitem(last=False)
            if self._recent and not self._is_watching:
                self._is_watching = True
                self._check_after(0, None)

    def drop(self, key: str) -> None:
        """What was put since may be a code or a lock."""
        with self._mutex:
            self._recent.pop(key, None)

    def _check_after(self, seconds: float, runs: set[bytes] | None) -> None:
        with suppress(RuntimeError):  # No thread can start once the interpreter is exiting.
            self._timers.after(seconds, lambda: start_thread(lambda: self._check(runs)))

    def _check(self, runs: set[bytes] | None) -> None:
        """`runs` are those that have had the invalidations, or None at the first check."""
        if self.is_closed:
            return
        found = {
            node: run for node in self._router.topology.primaries if (run := self._run_of(node))
        }
        new = [] if runs is None else [node for node, run in found.items() if run not in runs]
        with self._mutex:
            letters = [letter for _, letter in self._recent.values()] if new else []
            while (
                self._recent and next(iter(self._recent.values()))[0] < time.monotonic() - _KEPT_S
            ):
                self._recent.popitem(last=False)
            self._is_watching = bool(self._recent)
            if self._is_watching:
                self._check_after(_CHECK_S, {*(runs or ()), *found.values()})
        node_of = self._router.topology.node_of
        self._post([it.again() for it in letters if it.key is None or node_of(it.key) in new])

    def _run_of(self, node: Node) -> bytes | None:
        with suppress(exceptions.RedisError):
            (reply,) = drive(self._router.send_to(BLOCKING, node, [(b"CACHE.HELLO",)]))
            return None if isinstance(reply, Exception) else as_map(reply)[b"run"]
        return None
