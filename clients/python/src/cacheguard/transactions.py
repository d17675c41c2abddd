"""Tells the caches where a database transaction begins and ends."""

from typing import Self

from ._core.unit import UNIT, UnitOfWork, current_unit
from ._io.runtime import ASYNCIO, BLOCKING, Runtime, drive


class Transaction:
    """For `with` or `async with`. It has committed unless the block raises."""

    def __init__(self, read_only: bool) -> None:
        self._read_only = read_only

    def wrote(self) -> None:
        """Says that it has written to the database. An invalidation or a put says so by itself."""
        self._unit.wrote()

    def __enter__(self) -> Self:
        self._outer = current_unit()
        self._unit = self._outer or UnitOfWork(self._read_only)
        self._unit.may_write |= not self._read_only
        self._unit.open_blocks += 1
        self._savepoint = self._unit.writes
        UNIT.set(self._unit)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        drive(self._end(BLOCKING, commits=error is None))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, error: object, *_: object) -> None:
        await self._end(ASYNCIO, commits=error is None)

    async def _end(self, io: Runtime, commits: bool) -> None:
        UNIT.set(self._outer)
        self._unit.open_blocks -= 1
        if self._outer is None or not self._unit.open_blocks:
            await self._unit.end(io, commits)
        elif not commits:
            self._unit.rolled_back(self._savepoint)


def transaction(*, read_only: bool = False) -> Transaction:
    """Put it around the database's own: `with transaction(), session.begin():`.

    Inside another it stands for a savepoint.
    """
    return Transaction(read_only)
