"""Invalidations that go to every primary: of a tag, and of a prefix."""

import copy
import re
import time
from collections.abc import Hashable
from typing import Any, Self

from .._io.commands import Argument, Command, code_of
from .._io.node import Node
from .._io.router import Router
from .._io.runtime import Runtime

_SCAN_COUNT = 1000
_LONGEST_PATTERN = 1024
_OWN_SLOTS = re.compile(rb" myself\S*(?: \S+){5}(.*)")
_IMPORTING = b"-<-"
#: A lock is a plain string, so only its value tells it from a cached one. Each library uses this.
OWNER_PREFIX = b"cacheguard-lock:"


class _ToEveryPrimary:
    def __init__(self, identity: Hashable, prefix: str) -> None:
        self.key: str | None = None
        self.identity = identity
        self.may_repeat = True
        self._prefix = prefix
        self._reached: set[Node] = set()

    async def send(self, io: Runtime, router: Router) -> None:
        since = time.monotonic()
        while failure := await self._send_to_each(io, router):
            if not await router.outwaits(io, failure, since):
                raise failure

    async def _send_to_each(self, io: Runtime, router: Router) -> Exception | None:
        failure, primaries = None, await router.primaries(io)
        for node in (*primaries, *router.topology.spares):
            try:
                if node not in self._reached:
                    await self._send_to(io, router, node)
                    self._reached.add(node)
            except Exception as error:
                # A node without slots may be one that has failed, and has been replaced.
                failure = error if node in primaries else failure
        return failure

    async def _send_to(self, io: Runtime, router: Router, node: Node) -> None:
        raise NotImplementedError

    def again(self) -> Self:
        letter = copy.copy(self)
        letter._reached = set()
        return letter

    def has_reached(self, node: Node | None) -> bool:
        return node in self._reached

    def bears_on(self, key: str) -> bool:
        return str(key).startswith(self._prefix)


def _checked(replies: list[Any]) -> list[Any]:
    """A key of another type, such as a filter, is no cached value."""
    for reply in replies:
        if isinstance(reply, Exception) and code_of(reply) != "WRONGTYPE":
            raise reply
    return replies


async def _slots_of(io: Runtime, router: Router, node: Node) -> bytes:
    """With those that are moving. A node that doesn't say may be importing."""
    (nodes,) = await router.send_to(io, node, [(b"CLUSTER", b"NODES")])
    own = None if isinstance(nodes, Exception) else _OWN_SLOTS.search(nodes)
    return own[1] if own else _IMPORTING


class TagLetter(_ToEveryPrimary):
    def __init__(self, tag: str, options: tuple[Argument, ...]) -> None:
        self._command: Command = (b"CACHE.INVALIDATETAG", tag, *options)
        super().__init__(self._command, "")

    async def _send_to(self, io: Runtime, router: Router, node: Node) -> None:
        _checked(await router.send_to(io, node, [self._command]))


class PrefixLetter(_ToEveryPrimary):
    def __init__(self, prefix: str, options: tuple[Argument, ...], pattern: str = "") -> None:
        """A `pattern` picks some of the keys with that prefix."""
        self._pattern = pattern or re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        super().__init__((self._pattern, options), prefix)
        self.spared: set[str] = set()
        self._options = options
        #: The slots of each node before its scan. None once they have been compared.
        self._slots: dict[Node, bytes] | None = {}

    def again(self) -> Self:
        letter = super().again()
        letter._slots = {}
        return letter

    async def send(self, io: Runtime, router: Router) -> None:
        """A key can move to a node that is already scanned, so such a node is scanned once more."""
        await super().send(io, router)
        before, self._slots = self._slots, None
        for node, slots in (before or {}).items():
            if _IMPORTING in slots or await _slots_of(io, router, node) != slots:
                self._reached.discard(node)
        await super().send(io, router)

    async def _send_to(self, io: Runtime, router: Router, node: Node) -> None:
        if self._slots is not None and router.topology.target.cluster:
            self._slots[node] = await _slots_of(io, router, node)
        # For the keys that are missing now, and about to be filled with an older row.
        pattern = self._pattern if len(self._pattern.encode()) <= _LONGEST_PATTERN else "*"
        _checked(await router.send_to(io, node, [(b"CACHE.VOID", pattern)]))
        cursor = b"0"
        while True:
            scan = (b"SCAN", cursor, b"MATCH", self._pattern, b"COUNT", _SCAN_COUNT)
            ((cursor, keys),) = _checked(await router.send_to(io, node, [scan]))
            looks = [(b"GETRANGE", key, 0, len(OWNER_PREFIX) - 1) for key in keys]
            starts = _checked(await router.send_all(io, looks))
            commands = [
                (b"CACHE.INVALIDATE", key, *self._options)
                for key, start in zip(keys, starts, strict=True)
                if start != OWNER_PREFIX and key.decode(errors="surrogateescape") not in self.spared
            ]
            _checked(await router.send_all(io, commands))
            if cursor == b"0":
                return
