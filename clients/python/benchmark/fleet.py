"""Four processes share a key: in a stampede, while it keeps changing, and during a slow load."""

import asyncio
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from .contenders import CONTENDERS, Database

PROCESSES = 4
CHANGE_S = 0.03
CHANGING_S = 10
READS_A_SECOND = 400


class Read(NamedTuple):
    seconds: float
    has_failed: bool
    #: Its row is older than an invalidation that had returned when it began.
    is_outdated: bool


def _work(name: str, url: str, database: Database, invalidated: Any, orders: Connection) -> None:
    async def main() -> None:
        contender = CONTENDERS[name](url, database)

        async def read(key: str, due: float) -> Read:
            await asyncio.sleep(due - time.monotonic())
            floor = invalidated.value
            try:
                row = int(await contender.read(key))
            except Exception:
                return Read(time.monotonic() - due, True, False)
            return Read(time.monotonic() - due, False, row < floor)

        while order := await asyncio.to_thread(orders.recv):
            key, times = order
            orders.send(await asyncio.gather(*(read(key, due) for due in times)))

    asyncio.run(main())


class _Fleet:
    def __init__(self, name: str, url: str) -> None:
        processes = multiprocessing.get_context("spawn")
        self.database, self._invalidated = Database(processes), processes.Value("q", 0)
        self._writer = CONTENDERS[name](url, self.database)
        self._pipes = []
        for _ in range(PROCESSES):
            ours, theirs = processes.Pipe()
            arguments = name, url, self.database, self._invalidated, theirs
            processes.Process(target=_work, args=arguments, daemon=True).start()
            self._pipes.append(ours)

    @contextmanager
    def reading(self, key: str, count: int, seconds: float) -> Iterator[list[Read]]:
        """The reads start on time, whether or not earlier ones have ended."""
        start, reads = time.monotonic() + 0.1, list[Read]()
        times = [start + seconds * number / count for number in range(count)]
        self.database.queries.value = 0
        for index, pipe in enumerate(self._pipes):
            pipe.send((key, times[index::PROCESSES]))
        yield reads
        reads += [read for pipe in self._pipes for read in pipe.recv()]

    async def change(self, key: str) -> None:
        self.database.version.value += 1
        await self._writer.invalidate(key)
        self._invalidated.value = self.database.version.value

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.send(None)

    def summary(self, reads: list[Read]) -> str:
        p99 = sorted(read.seconds for read in reads)[len(reads) * 99 // 100]
        failed = sum(read.has_failed for read in reads)
        return f"{self.database.queries.value:,} | {failed:,} | {p99 * 1000:,.0f}"


async def _row(name: str, url: str, prefix: str) -> str:
    fleet, cells = _Fleet(name, url), [name]
    for key in ("warm-up", "again", "stampede"):
        with fleet.reading(prefix + key, 200, 0) as reads:
            pass
    cells.append(fleet.summary(reads))

    key = prefix + "changing"
    with fleet.reading(key, READS_A_SECOND * CHANGING_S, CHANGING_S) as reads:
        start = time.monotonic()
        for step in range(round((CHANGING_S + 0.1) / CHANGE_S)):
            await asyncio.sleep(start + step * CHANGE_S - time.monotonic())
            await fleet.change(key)
    cells += fleet.summary(reads), f"{sum(read.is_outdated for read in reads):,}"

    key, fleet.database.query_s.value = prefix + "raced", 0.5
    with fleet.reading(key, 1, 0):
        while not fleet.database.queries.value:
            await asyncio.sleep(0.01)
        await fleet.change(key)
    with fleet.reading(key, 1, 0) as reads:
        pass
    cells.append("stays" if reads[0].is_outdated else "gone")
    fleet.close()
    return f"| {' | '.join(cells)} |"


def print_table(url: str) -> None:
    print(
        "\n| | Stampede: queries | failed | p99, ms | Changing key: queries | failed | p99, ms "
        "| outdated | Old row |\n| --- |" + " ---: |" * 7 + " --- |"
    )
    for number, name in enumerate(CONTENDERS):
        print(asyncio.run(_row(name, url, f"{number}:")), flush=True)
