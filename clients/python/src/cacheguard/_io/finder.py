"""Asks one Sentinel or node after another where the primaries are."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import redis
from redis import exceptions

from .commands import REPLACED, as_map, is_lost_connection, is_outage
from .target import Address, Login, Target

# So that one silent server doesn't hide a failover for a whole time-out.
_FIRST_TRY_S = 1
_MEMBER = re.compile(
    r"^\w+ (\S*):([1-9]\d*)@\d+,?([^,\s]*)\S* (\S+)(?: \S+){5}((?: [\d-]+)*)", re.M
)


class Layout(NamedTuple):
    primaries: list[Address]
    #: Empty outside a cluster.
    by_slot: Mapping[int, Address] = {}
    #: The primaries without a slot, to which keys may be moving.
    spares: Sequence[Address] = ()


class Finder:
    def __init__(self, target: Target, timeout: float, role_of: Callable[[Address], Any]) -> None:
        self._target = target
        self._login: Login = target.login if target.cluster else target.sentinel_login
        self._timeout = timeout
        self._role_of = role_of
        self._informants = list(target.seeds)
        self._informant: Any = None
        self._seen: object = None

    def find(self, in_doubt: bool) -> Layout | None:
        """None if nothing has changed."""
        failure: Exception = exceptions.ConnectionError()
        for timeout in sorted({min(_FIRST_TRY_S, self._timeout), self._timeout}):
            for address in list(self._informants):
                try:
                    self._informant = self._informant or self._login.connection(
                        redis, address, timeout
                    )
                    return (
                        self._ask_node(address[0])
                        if self._target.cluster
                        else self._ask_sentinel(in_doubt)
                    )
                except exceptions.RedisError as error:
                    # An answer says more than a member that is down.
                    is_mute = is_lost_connection(failure) or isinstance(
                        failure, exceptions.TimeoutError
                    )
                    failure = error if is_mute else failure
                    self.close()
                    self._informants.append(self._informants.pop(0))
        raise failure

    def close(self) -> None:
        if self._informant is not None:
            self._informant.disconnect()
        self._informant = None

    def _ask(self, *command: object) -> Any:
        self._informant.send_command(*command)
        return self._informant.read_response()

    def _learn(self, others: list[Address]) -> None:
        self._informants = list(dict.fromkeys([self._informants[0], *others, *self._target.seeds]))

    def _ask_sentinel(self, in_doubt: bool) -> Layout | None:
        name = self._target.sentinel
        found = self._ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
        if found is None:
            raise exceptions.ResponseError(f"Sentinel knows no primary named {name!r}")
        others = map(as_map, self._ask("SENTINEL", "SENTINELS", name))
        self._learn([(each[b"ip"].decode(), int(each[b"port"])) for each in others])
        primary = self._target.remap((found[0].decode(), int(found[1])))
        if primary == self._seen and not in_doubt:
            return None
        role, self._seen = self._role_of(primary), None
        if is_outage(role) or (isinstance(role, list) and role[0] == b"slave"):
            raise copy.copy(role if is_outage(role) else REPLACED)
        self._seen = primary
        return Layout([primary])

    def _ask_node(self, own_host: str) -> Layout | None:
        text = re.sub("myself,|,nofailover", "", self._ask("CLUSTER", "NODES").decode())
        members = sorted(_MEMBER.findall(text))
        owners = [flags for *_, flags, slots in members if slots]
        if not owners or (self._seen and 2 * owners.count("master") <= len(owners)):
            raise exceptions.ConnectionError("No node reaches most of the cluster's primaries")
        if members == self._seen:
            return None
        # Only SLOTS says which addresses are meant for clients, and only NODES has every node.
        by_slot: dict[int, Address] = {}
        hosts = set()
        for first, last, (host, port, *_), *_ in self._ask("CLUSTER", "SLOTS"):
            hosts.add(reached := host.decode() if host else own_host)
            by_slot |= dict.fromkeys(range(first, last + 1), self._target.remap((reached, port)))
        uses_names = any(name in hosts for _, _, name, *_ in members)
        kinds = {
            self._target.remap(((uses_names and name) or host or own_host, int(port))): flags
            + slots
            for host, port, name, flags, slots in members
        }
        self._learn(list(kinds))
        self._seen = members
        spares = [address for address, kind in kinds.items() if kind == "master"]
        return Layout(sorted(set(by_slot.values())), by_slot, spares)
