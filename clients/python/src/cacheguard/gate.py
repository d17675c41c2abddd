"""A Bloom filter of the ids that exist, so that a made-up id costs no query."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ._core.gate import GateCore, last_part
from ._io.commands import Argument
from ._io.runtime import BLOCKING, drive
from .connections import Connections


class Gate:
    """Give it to a cache as `gate`. Until its filter is built, it passes every id."""

    def __init__(
        self,
        redis: Connections,
        name: str,
        list_ids: Callable[[], Iterable[Any]],
        *,
        expected_ids: int,
        id_of: Callable[[str], Argument | None] = last_part,
    ) -> None:
        """One process at a time builds the filter, now and whenever Redis has lost it.

        name: the filter's key.
        list_ids: gives every id that exists. It is called on a thread of the gate's own.
        id_of: finds the id in a cache key. By default it is what follows the last colon.
        """
        self._core = GateCore(redis._client, name, list_ids, expected_ids, id_of)

    def __call__(self, key: str) -> tuple[str, Argument] | None:
        return self._core.gate_of(key)

    def is_ready(self) -> bool:
        return drive(self._core.is_ready(BLOCKING))

    def add(self, *ids: object) -> None:
        """Raises while Redis is down or takes no writes. Don't commit the rows then."""
        drive(self._core.add(BLOCKING, ids))

    @contextmanager
    def adding(self, *ids: object) -> Iterator[None]:
        """Commit the new rows inside. The second add covers a build that began in between."""
        self.add(*ids)
        try:
            yield
        finally:
            drive(self._core.add_or_queue(BLOCKING, ids))

    def close(self) -> None:
        """Stops keeping it built. Closing the connections does that too."""
        self._core.close()
