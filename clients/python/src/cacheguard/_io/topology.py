"""Which server has a key: the only one, the primary that Sentinel names, or a cluster's node."""

import copy
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import redis
from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from .background import Timers, start_thread
from .commands import Argument, is_outage
from .link import Link
from .node import Node, NodeSettings
from .target import Address, Target

_REFRESH_S = 1
_IN_DOUBT_S = 0.1
# So that one silent informant doesn't hide a failover for a whole time-out.
_FIRST_TRY_S = 1


@dataclass(frozen=True)
class _Report:
    primaries: tuple[Address, ...]
    #: First slot, last slot and owner; empty outside a cluster.
    ranges: tuple[tuple[int, int, Address], ...] = ()
    #: Others that can be asked.
    members: tuple[Address, ...] = ()


def slot_of(key: Argument) -> int:
    return key_slot(key if isinstance(key, bytes) else str(key).encode())


class Topology:
    def __init__(self, target: Target, settings: NodeSettings, timers: Timers) -> None:
        self.is_cluster = target.cluster
        self.is_fixed = not target.cluster and not target.sentinel
        self._target = target
        self._settings = settings
        self._timers = timers
        self._mutex = threading.RLock()
        self._nodes: dict[Address, Node] = {}
        self._by_slot: list[Node | None] = []
        self._report: _Report | None = None
        self._informants = list(target.seeds)
        self._informant: Any = None
        self._refresh: Future[None] | None = None
        self._refreshed_at = 0.0
        self._is_doubted = False
        self._is_closed = False
        #: Why the layout is unknown, if it is.
        self.failure: Exception | None = None
        self.primaries = [self.at(target.seeds[0])] if self.is_fixed else []

    def node_of(self, key: Argument) -> Node | None:
        if self._by_slot:
            return self._by_slot[slot_of(key)]
        return self.primaries[0] if self.primaries else None

    def at(self, address: Address) -> Node:
        with self._mutex:
            if address not in self._nodes:
                self._nodes[address] = Node(address, self._settings)
                if self._is_closed:
                    self._nodes[address].close("The connections were closed")
            return self._nodes[address]

    def why_unknown(self) -> Exception:
        return copy.copy(self.failure) or exceptions.ConnectionError("No node serves the key")

    def refresh(self, *, in_doubt: bool = False) -> Future[None]:
        """One runs at a time, and not too often. In doubt, it asks somebody else than last time."""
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
        try:
            if self._is_doubted:
                self._is_doubted = False
                self._next_informant()
            self._adopt(self._ask_anyone())
        except Exception as error:
            self.failure = error
        finally:
            if self._is_closed:
                self._next_informant()
            self._refreshed_at = time.monotonic()
            done.set_result(None)

    def _next_informant(self) -> None:
        if self._informant is not None:
            self._informant.disconnect()
            self._informant = None
        self._informants.append(self._informants.pop(0))

    def _ask_anyone(self) -> _Report:
        target, longest = self._target, self._settings.timeout
        login = target.login if target.cluster else target.sentinel_login
        failure: Exception = exceptions.ConnectionError("The connections were closed")
        for timeout in sorted({min(_FIRST_TRY_S, longest), longest}):
            for _ in range(0 if self._is_closed else len(self._informants)):
                address = self._informants[0]
                self._informant = self._informant or login.connection(redis, address, timeout)
                try:
                    if target.sentinel:
                        return _ask_sentinel(self._ask, target.sentinel)
                    return _ask_cluster(self._ask, address[0])
                except exceptions.RedisError as error:
                    # A mistake in the set-up says more than a member that is down.
                    failure = error if is_outage(failure) else failure
                    self._next_informant()
        raise failure

    def _ask(self, *command: Argument) -> Any:
        self._informant.send_command(*command)
        return self._informant.read_response()

    def _adopt(self, report: _Report) -> None:
        with self._mutex:
            if self._is_closed:
                return
            self.failure = None
            before, self._report = self._report, report
            if report == before:
                return
            current = self._informants[:1]
            self._informants = list(dict.fromkeys([*current, *report.members, *self._target.seeds]))
            by_slot: list[Node | None] = [None] * (REDIS_CLUSTER_HASH_SLOTS * self.is_cluster)
            for first, last, owner in report.ranges:
                by_slot[first : last + 1] = [self.at(owner)] * (last + 1 - first)
            self._by_slot = by_slot
            self.primaries = [self.at(address) for address in report.primaries]
            gone = [self._nodes.pop(address) for address in self._nodes.keys() - report.primaries]
        for node in gone:
            node.close("The server is no longer a primary")
        if before is not None and (gone or report.ranges != before.ranges):
            # A slot's new node tracks none of its keys.
            self._settings.on_change(None)

    def close(self) -> Iterable[Link]:
        with self._mutex:
            self._is_closed = True
            self.failure = exceptions.ConnectionError("The connections were closed")
            nodes = list(self._nodes.values())
            if self._refresh is None or self._refresh.done():
                self._next_informant()
        return [link for node in nodes for link in node.close("The connections were closed")]


def _keep_refreshing(reference: "weakref.ref[Topology]", timers: Timers) -> None:
    """A primary that was replaced may go on answering, so no error would prompt a refresh."""

    def tick() -> None:
        topology = reference()
        if topology is not None and not topology._is_closed:
            topology.refresh()
            timers.after(_REFRESH_S, tick)

    timers.after(_REFRESH_S, tick)


def _ask_sentinel(ask: Callable[..., Any], name: str) -> _Report:
    found = ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
    if found is None:
        raise exceptions.ResponseError(f"Sentinel knows no primary named {name!r}")
    others = [
        (each[b"ip"].decode(), int(each[b"port"])) for each in ask("SENTINEL", "SENTINELS", name)
    ]
    return _Report(((found[0].decode(), int(found[1])),), members=tuple(sorted(others)))


def _ask_cluster(ask: Callable[..., Any], own_host: str) -> _Report:
    # SLOTS gives the addresses that clients are meant to use, but omits nodes without slots,
    # and replicas that are new.
    addresses: dict[str, Address] = {}
    ranges = []
    for first, last, *servers in ask("CLUSTER", "SLOTS"):
        for host, port, node_id, *_ in servers:
            addresses[node_id.decode()] = (host or b"").decode() or own_host, port
        ranges.append((first, last, addresses[servers[0][2].decode()]))
    if not ranges:
        raise exceptions.ConnectionError("The cluster has no slots")
    primaries = {owner for _, _, owner in ranges}
    for line in ask("CLUSTER", "NODES").decode().splitlines():
        node_id, endpoint, flags, *_ = line.split()
        roles = set(flags.split(",")) - {"myself", "nofailover"}
        if node_id not in addresses and roles in ({"master"}, {"slave"}):
            host, _, port = endpoint.partition("@")[0].rpartition(":")
            addresses[node_id] = host or own_host, int(port)
            if roles == {"master"}:
                primaries.add(addresses[node_id])
    members = sorted(addresses.values())
    return _Report(tuple(sorted(primaries)), tuple(sorted(ranges)), tuple(members))
