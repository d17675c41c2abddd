"""Sends each command to the node that has its key, and follows redirections and failovers."""

import math
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from redis import exceptions

from .commands import (
    Argument,
    Command,
    Orphan,
    code_of,
    explained,
    is_lost_connection,
    is_outage,
    report_orphans,
    without_gate,
)
from .node import Node, Wait
from .runtime import BLOCKING, Runtime, drive
from .topology import Topology

_MOST_TRIES = 16
_TRY_AGAIN_S = 0.01
_NEW_PRIMARY_S = 0.5
# A socket's time-out overflows at 25 days.
_LONGEST_BLOCK_S = 86_400

_Attempt = Callable[[Node, Sequence[Command]], Awaitable[Any]]


class Router:
    """A command whose connection is lost is sent once more, unless it is sent with `once`."""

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
        replies: list[Any] = [exceptions.ConnectionError("Not sent")] * len(commands)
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
        if any(code_of(reply) == "READONLY" for reply in replies):
            node.reconnect()
            replies = await io.exchange(node, commands, None, False)
        elif any(map(is_lost_connection, replies)):
            replies = await io.exchange(node, commands, None, False)
        if any(map(is_outage, replies)) and not self.topology.is_fixed:
            self.topology.refresh(in_doubt=True)
        return [explained(reply) if isinstance(reply, Exception) else reply for reply in replies]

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
        if self.topology.node_of(key) is None:
            await self._await_layout(io)
        node = self.topology.node_of(key)
        if node is None:
            raise self.topology.why_unknown()
        return node

    async def primaries(self, io: Runtime) -> list[Node]:
        if not self.topology.primaries:
            await self._await_layout(io)
        if not self.topology.primaries:
            raise self.topology.why_unknown()
        return self.topology.primaries

    async def _await_layout(self, io: Runtime) -> None:
        refresh = self.topology.refresh()
        # Once one caller has waited in vain, the others needn't.
        if not isinstance(self.topology.failure, exceptions.TimeoutError):
            await io.wait(refresh, self.timeout)
            if not refresh.done():
                self.topology.failure = exceptions.TimeoutError("No server says where the keys are")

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
        topology = self.topology
        may_repeat, may_reconnect = not once, True
        for _ in range(_MOST_TRIES):
            if not isinstance(reply, Exception):
                return reply
            code, before = code_of(reply), []
            if isinstance(reply, exceptions.AskError) and topology.is_cluster:
                node = topology.at((reply.host or node.address[0], reply.port))
                if code == "ASK":
                    before = [(b"ASKING",)]
                else:
                    topology.refresh()
            elif code == "TRYAGAIN":
                await io.sleep(_TRY_AGAIN_S)
                command, node = without_gate(command), topology.node_of(key) or node
            elif code in ("READONLY", "UNBLOCKED") and may_reconnect:
                may_reconnect = False
                if topology.is_fixed:
                    node.reconnect()
                else:
                    await io.wait(topology.refresh(in_doubt=True), _NEW_PRIMARY_S)
                node = topology.node_of(key) or node
            elif isinstance(reply, exceptions.TimeoutError) or is_lost_connection(reply):
                if not topology.is_fixed:
                    topology.refresh(in_doubt=True)
                last, node = node, topology.node_of(key) or node
                if not may_repeat or (node is last and not is_lost_connection(reply)):
                    break
                may_repeat = False
            else:
                break
            reply = await attempt(node, [*before, command])
        return explained(reply) if isinstance(reply, Exception) else reply
