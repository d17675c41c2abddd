"""Finds the primaries through redis-py's Sentinel and cluster clients.

Those clients look again only after an error, and a primary that was replaced may give none. So
`find` is called once a second.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import redis
from redis import exceptions
from redis.cluster import ClusterNode

from .commands import is_outage
from .target import Address, Target

# So that one silent server doesn't hide a failover for a whole time-out.
_FIRST_TRY_S = 1
_MEMBER = re.compile(r"^\w+ (\S*):(\d+)@\d+,?([^,\s]*)\S* (\S+)(?: \S+){5}((?: [\d-]+)*)", re.M)


class Layout(NamedTuple):
    primaries: list[Address]
    #: Empty outside a cluster.
    by_slot: Mapping[int, Address] = {}
    #: The primaries without a slot, to which keys may be moving.
    spares: Sequence[Address] = ()


class SentinelFinder:
    def __init__(self, target: Target, timeout: float, is_replica: Callable[[Address], bool]):
        self._target = target
        self._is_replica = is_replica
        self._sentinel: Any = redis.Sentinel([])
        login = target.sentinel_login
        self._sentinel.sentinels = [login.client(seed, timeout / 2) for seed in target.seeds]
        self._primary: Address | None = None

    def find(self, in_doubt: bool) -> Layout | None:
        """None if nothing has changed."""
        found = self._target.remap(self._sentinel.discover_master(self._target.sentinel))
        before, self._primary = self._primary, found
        if (in_doubt or found != before) and self._is_replica(found):
            self._primary = None
            self._sentinel.sentinels.append(self._sentinel.sentinels.pop(0))
            return Layout([])
        return None if found == before else Layout([found])

    def close(self) -> None:
        for client in self._sentinel.sentinels:
            client.connection_pool.disconnect()


class _Member(NamedTuple):
    host: str
    port: str
    name: str
    flags: str
    slots: str


class ClusterFinder:
    """redis-py reads the slots from any node, even one that is cut off. This chooses it a node."""

    def __init__(self, target: Target, timeout: float) -> None:
        self._target = target
        self._timeout = timeout
        self._informants = list(target.seeds)
        self._informant: Any = None
        self._seen: list[_Member] | None = None
        self.client: Any = None

    def find(self, in_doubt: bool) -> Layout | None:
        """None if nothing has changed."""
        members = self._ask_anyone()
        if members == self._seen:
            return None
        self._read_slots(ClusterNode(*with_its_name(self._informants[0])))  # type: ignore[no-untyped-call]
        slots = self.client.nodes_manager.slots_cache
        by_slot = {slot: (nodes[0].host, int(nodes[0].port)) for slot, nodes in slots.items()}
        primaries = sorted(set(by_slot.values()))

        def address(member: _Member) -> Address:
            named = self._remap((member.name, int(member.port)))
            uses_names = any(self._remap((it.name, int(it.port))) in primaries for it in members)
            host = member.host or self._informants[0][0]
            return named if member.name and uses_names else self._remap((host, int(member.port)))

        known = [*self._informants[:1], *map(address, members), *self._target.seeds]
        self._informants, self._seen = list(dict.fromkeys(known)), members
        spares = [address(it) for it in members if it.flags == "master" and not it.slots]
        return Layout(primaries, by_slot, spares)

    def _remap(self, address: Address) -> Address:
        return with_its_name(self._target.remap(address))

    def _read_slots(self, informant: ClusterNode) -> None:
        if self.client is not None:
            self.client.nodes_manager.startup_nodes = {informant.name: informant}
            self.client.nodes_manager.initialize()
            return
        login = self._target.login
        settings: dict[str, Any] = dict(login.settings, connection_class=login.kind, ssl=login.tls)
        # Only Valkey's clusters have databases, so redis-py refuses the setting.
        if database := settings.pop("db", None):
            settings["redis_connect_func"] = lambda it: _ask(it, "SELECT", database)
        self.client = redis.RedisCluster(
            startup_nodes=[informant],
            require_full_coverage=False,
            address_remap=self._remap,
            socket_timeout=self._timeout,
            max_connections=10_000,
            **{name: value for name, value in settings.items() if value is not None},
        )

    def _ask_anyone(self) -> list[_Member]:
        failure: Exception = exceptions.ConnectionError("No node of the cluster answers")
        for timeout in sorted({min(_FIRST_TRY_S, self._timeout), self._timeout}):
            for address in list(self._informants):
                try:
                    connect = self._target.login.connection
                    self._informant = self._informant or connect(redis, address, timeout)
                    return self._members_in(_ask(self._informant, "CLUSTER", "NODES").decode())
                except exceptions.RedisError as error:
                    # A mistake in the set-up says more than a member that is down.
                    failure = error if is_outage(failure) else failure
                    self._drop_informant()
                    self._informants.append(self._informants.pop(0))
        raise failure

    def _members_in(self, text: str) -> list[_Member]:
        lines = _MEMBER.findall(re.sub(r"myself,|,nofailover", "", text))
        members = sorted(_Member(*line) for line in lines)
        owners = [member.flags for member in members if member.slots]
        if not owners or (self._seen and 2 * owners.count("master") <= len(owners)):
            raise exceptions.ConnectionError("No node reaches most of the cluster's primaries")
        return [member for member in members if member.port != "0"]

    def _drop_informant(self) -> None:
        with suppress(AttributeError):
            self._informant.disconnect()
        self._informant = None

    def close(self) -> None:
        self._drop_informant()
        if self.client is not None:
            self.client.disconnect_connection_pools()


def with_its_name(address: Address) -> Address:
    """redis-py turns "localhost" into an IP address, for which a certificate may not be."""
    return ("LOCALHOST", address[1]) if address[0] == "localhost" else address


def _ask(connection: Any, *command: object) -> Any:
    connection.send_command(*command)
    return connection.read_response(disable_decoding=True)
