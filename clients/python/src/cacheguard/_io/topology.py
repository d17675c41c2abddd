"""Which server has a key: the only one, the primary that Sentinel names, or a cluster's node."""

import copy
import threading
import time
import weakref
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from redis import exceptions
from redis.crc import key_slot

from .background import Timers, start_thread
from .commands import REPLACED, Argument, is_handover
from .finder import Finder, Layout
from .link import Link
from .node import Node, NodeSettings
from .target import Address, Target

_REFRESH_S = 1
_IN_DOUBT_S = 0.1
_CLOSED = exceptions.ConnectionError("The connections were closed")


def slot_of(key: Argument) -> int:
    return key_slot(key if isinstance(key, bytes) else str(key).encode())


class Topology:
    def __init__(self, target: Target, settings: NodeSettings, timers: Timers) -> None:
        self.target = target
        self._settings = settings
        self._timers = timers
        self._mutex = threading.RLock()
        self._nodes: dict[Address, Node] = {}
        self._by_slot: dict[int, Node] = {}
        self._refresh: Future[None] | None = None
        self._refreshed_at = 0.0
        self._is_doubted = self._is_closed = False
        self._finder = Finder(target, settings.timeout, self._role_of)
        self.is_fixed = not target.cluster and not target.sentinel
        self.primaries = [self.at(target.seeds[0])] if self.is_fixed else []
        self.spares: list[Node] = []
        #: Why the layout is unknown, if it is, and since when.
        self.failure: Exception | None = None
        self.unknown_since = 0.0

    def node_of(self, key: Argument) -> Node | None:
        if self._by_slot:
            return self._by_slot.get(slot_of(key))
        return self.primaries[0] if self.primaries else None

    def at(self, address: Address) -> Node:
        with self._mutex:
            if address not in self._nodes:
                self._nodes[address] = Node(address, self._settings)
                if self._is_closed:
                    self._nodes[address].close(_CLOSED)
            return self._nodes[address]

    def why_unknown(self) -> Exception:
        return copy.copy(self.failure) or exceptions.ConnectionError("No node serves the key")

    def refresh(self, *, in_doubt: bool = False) -> Future[None]:
        """One runs at a time, and not too often."""
        with self._mutex:
            self._is_doubted |= in_doubt
            if self._refresh is None:
                _keep_refreshing(weakref.ref(self), self._timers)
            elif not self._refresh.done() or time.monotonic() < self._refreshed_at + _IN_DOUBT_S:
                return self._refresh
            done = self._refresh = Future()
        start_thread(lambda: self._run_refresh(done))
        return done

    def _run_refresh(self, done: Future[None]) -> None:
        in_doubt, self._is_doubted = self._is_doubted, False
        try:
            if not self._is_closed and (layout := self._finder.find(in_doubt)):
                self._adopt(layout)
        except Exception as error:
            if is_handover(error):
                self._adopt(Layout([]))
            self.failure = error
        finally:
            if self._is_closed:
                self._finder.close()
            self._refreshed_at = time.monotonic()
            done.set_result(None)

    def _role_of(self, address: Address) -> Any:
        return self.at(address).exchange([(b"ROLE",)], None, True)[0]

    def _adopt(self, layout: Layout) -> None:
        with self._mutex:
            if self._is_closed:
                return
            if self.primaries or not self.unknown_since:
                self.unknown_since = time.monotonic()
            self.failure = None
            before = self.primaries, self._by_slot
            nodes = {address: self.at(address) for address in layout.primaries}
            self._by_slot = {slot: nodes[address] for slot, address in layout.by_slot.items()}
            self.primaries, self.spares = list(nodes.values()), list(map(self.at, layout.spares))
            gone = [self._nodes.pop(it) for it in self._nodes.keys() - {*nodes, *layout.spares}]
        for node in gone:
            node.close(REPLACED)
        if before[0] and before != (self.primaries, self._by_slot):
            # A slot's new node tracks none of its keys.
            self._settings.on_change(None)

    def close(self) -> Iterable[Link]:
        with self._mutex:
            self._is_closed, self.failure = True, _CLOSED
            nodes = list(self._nodes.values())
            if self._refresh is None or self._refresh.done():
                self._finder.close()
        return [link for node in nodes for link in node.close(_CLOSED)]


def _keep_refreshing(reference: "weakref.ref[Topology]", timers: Timers) -> None:
    """A primary that was replaced may go on answering, so no error would prompt a refresh."""

    def tick() -> None:
        topology = reference()
        if topology is not None and not topology._is_closed:
            topology.refresh()
            timers.after(_REFRESH_S, tick)

    timers.after(_REFRESH_S, tick)
