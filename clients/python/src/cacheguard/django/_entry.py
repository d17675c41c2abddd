"""One key of a back end, read under a lease. The back end's own methods make its key and bytes."""

from collections.abc import Callable
from typing import Any

from .._core.cache import NOTHING, Lookup
from .._core.load import Load
from .._io.runtime import Runtime
from .._reply import NO_LEASE
from ._intents import Reading, within
from ._server import Server
from ._work import Work


class Entry:
    """`get` is the back end's, and gives NOTHING for a miss."""

    server: Server
    key: str
    work: Work

    def __init__(self, io: Runtime, get: Callable[[], Any], has_one_key: bool) -> None:
        self._io = io
        self._get = get
        self._reading = Reading(asks=not has_one_key)
        self._undecodable: bytes | None = None

    async def peek(self) -> tuple[Any, bool]:
        """What the back end finds, and whether that is final. If not, `look_up` must follow."""
        reading = self._reading
        try:
            value = await within(self._io, reading, self._get)
        except Exception:
            if reading.data is None:
                raise
            value, self._undecodable = NOTHING, reading.data
            reading.work = reading.work or Work(needs_scope=True)
        if reading.place is None or reading.work is None:
            return value, True
        (self.server, self.key), self.work = reading.place, reading.work
        return value, False

    async def decode(self, data: bytes | None) -> Any:
        """None is a key that a gate has ruled out."""
        replay = Reading(answers={(self.server, self.key): data})
        return None if data is None else await within(self._io, replay, self._get)

    async def look_up(self, waits: bool = True) -> tuple[Any, Lookup]:
        """The value, which may be an old one or NOTHING, and the core's answer."""
        core = self.server.core
        for _ in range(2):
            with self.work.entered():
                lookup = await core.after_read(self._io, self.key, waits, self._undecodable)
            if lookup.value is NOTHING:
                return NOTHING, lookup
            try:
                return await self.decode(lookup.value), lookup
            except Exception:
                if lookup.load is not None:
                    return NOTHING, Lookup(NOTHING, lookup.load)
                self._undecodable = lookup.value
        # Another version of the application keeps writing what this one can't decode.
        return NOTHING, Lookup(NOTHING, Load(self.key, NO_LEASE))
