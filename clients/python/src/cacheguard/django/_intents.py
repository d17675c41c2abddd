"""What the commands that pass a client are meant for.

The application's own back end makes their final keys and bytes. An intent that was opened above it
says which `GET` is a loader's, and which `SET` is its fill.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .._io.runtime import Runtime
from ._server import Server
from ._work import Work

Place = tuple[Server, str]


@dataclass(slots=True)
class Reading:
    """A key function may read keys of its own first, so the last that is read is the row's."""

    #: For a back end that is known to read nothing else: False spares a read that can't be final.
    asks: bool = True
    #: It wants to know only where the key is.
    only_locates: bool = False
    #: What to give for a key in place of asking Redis.
    answers: dict[Place, bytes | None] = field(default_factory=dict)
    place: Place | None = None
    data: bytes | None = None
    #: None for a hit that any caller may take.
    work: Work | None = None


@dataclass(slots=True)
class Filling:
    """Keeps back the writes that `takes` picks."""

    takes: Callable[[Place], bool]
    #: With each one's bytes and milliseconds.
    taken: dict[Place, tuple[bytes, int | None]] = field(default_factory=dict)


class Clearing:
    """The keys that are listed are to be deleted."""


Intent = Reading | Filling | Clearing
INTENT: ContextVar[Intent | None] = ContextVar("cacheguard intent", default=None)


async def within(io: Runtime, intent: Intent, step: Callable[[], Any]) -> Any:
    before = INTENT.set(intent)
    try:
        return await io.call(step)
    finally:
        INTENT.reset(before)
