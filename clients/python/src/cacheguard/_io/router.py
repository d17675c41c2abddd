"""Sends each command to the node that has its key, and waits out a planned failover.

redis-py opens the connections, but its own routing isn't used: clients/spec says why.
"""

import itertools
import math
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from redis import exceptions

from ..errors import RedisDown
from .commands import (
    Argument,
    Command,
    Orphan,
    code_of,
    explained,
    is_handover,
    is_lost_connection,
    is_outage,
    report_orphans,
    without_gate,
)
from .node import Node, Wait
from .runtime import BLOCKING, Runtime, drive
from .topology import Topology

# The longest that a call waits for a planned failover or a moving slot.
_HANDOVER_S = 3
_PAUSE_S = 0.02
# A failover can close the connections of the old primary and then of the new.
_REPEATS = 2
# A socket's time-out overflows at 25 days.
_LONGEST_BLOCK_S = 86_400

T = TypeVar("T")
_Attempt = Callable[[Node, Sequence[Command]], Awaitable[Any]]


class Router:
    """A command whose connection is lost is sent again, unless it is sent with `once`."""

    def __init__(self, topology: Topology, timeout: float, max_waiters: int) -> None:
        self.topology = topology
        self.timeout = timeout
        #: Take one for each call of `send_blocking`.
        self.blocking_places = threading.Semaphore(max_waiters)

    async def send(
        self,
        io: Runtime,
        command: Command,
        orphan: Orphan | None = None,
        *,
        once: bool = False,
        key: Argument | None = None,
    ) -> Any:
        """The key is the first argument, unless it is given."""
        key = command[1] if key is None else key
        node = self.topology.node_of(key) or await self.locate(io, key)
        (reply,) = await io.exchange(node, (command,), orphan, once)
        if isinstance(reply, Exception):
            attempt = self._attempt(io, orphan, once)
            reply = await self._recover(io, attempt, node, command, key, reply, once)
            if isinstance(reply, Exception):
                raise reply
        return reply

    async def send_all(
        self,
        io: Runtime,
        commands: Sequence[Command],
        orphan: Orphan | None = None,
        *,
        recover: bool = True,
    ) -> list[Any]:
        """One pipeline for each node. A command that fails has its error in place of a reply."""
        replies: list[Any] = [RedisDown("Not sent")] * len(commands)
        by_node: dict[Node, list[int]] = {}
        unknown: Exception | None = None
        for index, command in enumerate(commands):
            node = self.topology.node_of(command[1])
            try:
                if node is None and unknown is None:
                    node = await self.locate(io, command[1])
            except exceptions.RedisError as error:
                unknown = error
            if node is None:
                replies[index] = unknown
            else:
                by_node.setdefault(node, []).append(index)
        try:
            for node, indexes in by_node.items():
                answers = await io.exchange(node, [commands[at] for at in indexes], orphan, False)
                for index, answer in zip(indexes, answers, strict=True):
                    replies[index] = answer
            for node, indexes in by_node.items() if recover else ():
                for index in indexes:
                    if isinstance(failure := replies[index], Exception):
                        attempt, command = self._attempt(io, orphan, False), commands[index]
                        replies[index] = await self._recover(
                            io, attempt, node, command, command[1], failure, False
                        )
        except BaseException:
            report_orphans(orphan, commands, replies)
            raise
        return replies

    async def send_to(self, io: Runtime, node: Node, commands: Sequence[Command]) -> list[Any]:
        """For commands without a key. A command that fails has its error in place of a reply."""
        replies = await io.exchange(node, commands, None, False)
        if self.topology.is_fixed and any(map(is_handover, replies)):
            node.reconnect()
            replies = await io.exchange(node, commands, None, False)
        for _ in range(_REPEATS):
            if any(map(is_lost_connection, replies)):
                replies = await io.exchange(node, commands, None, False)
        if any(map(is_outage, replies)) and not self.topology.is_fixed:
            self.topology.refresh(in_doubt=True)
        return [explained(reply) if isinstance(reply, Exception) else reply for reply in replies]

    async def outwaits(self, io: Runtime, error: object, since: float) -> bool:
        """If the error comes of a planned failover, it pauses and says to try again."""
        if self.topology.is_fixed or not is_handover(error) or self._is_late(since):
            return False
        self.topology.refresh(in_doubt=True)
        await io.sleep(_PAUSE_S)
        return True

    def _is_late(self, since: float) -> bool:
        return time.monotonic() > since + min(_HANDOVER_S, self.timeout)

    def send_blocking(self, command: Command, deadline: float, wait: Wait) -> Any:
        """Blocks this thread, with a BLOCK that ends at `deadline`, a time.monotonic() value."""

        async def attempt(node: Node, commands: Sequence[Command]) -> Any:
            seconds = max(0, min(deadline - time.monotonic(), _LONGEST_BLOCK_S))
            # BLOCK 0 would wait for ever.
            last = (*commands[-1], b"BLOCK", max(1, math.ceil(seconds * 1000)))
            if wait.is_given_up:
                return exceptions.ResponseError("The wait was given up")
            return node.exchange_blocking([*commands[:-1], last], seconds, wait)

        async def send() -> Any:
            node = await self.locate(BLOCKING, command[1])
            reply = await attempt(node, (command,))
            return await self._recover(BLOCKING, attempt, node, command, command[1], reply, False)

        reply = drive(send())
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def locate(self, io: Runtime, key: Argument) -> Node:
        return await self._await_layout(io, lambda: self.topology.node_of(key))

    async def primaries(self, io: Runtime) -> list[Node]:
        return await self._await_layout(io, lambda: self.topology.primaries)

    async def _await_layout(self, io: Runtime, look: Callable[[], T | None]) -> T:
        topology = self.topology
        while not (found := look()):
            refresh = topology.refresh()
            # Once one caller has waited in vain, the others needn't.
            if not isinstance(topology.failure, exceptions.TimeoutError):
                await io.wait(refresh, self.timeout)
                if not refresh.done():
                    topology.failure = exceptions.TimeoutError("No server says where the keys are")
            if not (look() or await self.outwaits(io, topology.failure, topology.unknown_since)):
                raise explained(topology.why_unknown())
        return found

    @staticmethod
    def _attempt(io: Runtime, orphan: Orphan | None, once: bool) -> _Attempt:
        async def attempt(node: Node, commands: Sequence[Command]) -> Any:
            def only_last(command: Command, reply: Any) -> None:
                if orphan is not None and command is commands[-1]:
                    orphan(command, reply)

            return (await io.exchange(node, commands, only_last, once))[-1]

        return attempt

    async def _recover(
        self,
        io: Runtime,
        attempt: _Attempt,
        node: Node,
        command: Command,
        key: Argument,
        reply: Any,
        once: bool,
    ) -> Any:
        topology, since = self.topology, time.monotonic()
        repeats, may_reconnect = 0 if once else _REPEATS, topology.is_fixed
        for tries in itertools.count():
            if not isinstance(reply, Exception):
                return reply
            code, before, last = code_of(reply), [], node
            if code in ("MOVED", "ASK", "TRYAGAIN") and topology.target.cluster:
                if self._is_late(since):
                    break
                # Two nodes may point at each other for a moment.
                await io.sleep(_PAUSE_S if tries > 1 else 0)
                if code == "TRYAGAIN":
                    command, node = without_gate(command), topology.node_of(key) or node
                else:
                    host, _, port = str(reply).split()[-1].rpartition(":")
                    node = topology.at(topology.target.remap((host or node.address[0], int(port))))
                    before = [(b"ASKING",)] * (code == "ASK")
                    topology.refresh()
            elif is_handover(reply) and may_reconnect:
                may_reconnect = False
                node.reconnect()
            elif await self.outwaits(io, reply, since):
                node = topology.node_of(key) or node
            elif isinstance(reply, exceptions.TimeoutError) or is_lost_connection(reply):
                if not topology.is_fixed:
                    topology.refresh(in_doubt=True)
                node, repeats = topology.node_of(key) or node, repeats - 1
                if repeats < 0 or (node is last and not is_lost_connection(reply)):
                    break
            else:
                break
            reply = await attempt(node, [*before, command])
        return explained(reply)
