"""The steady stream of writes that runs beside a case's requests."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

from .database import UNCACHED_ID, Database
from .services import Handlers
from .traffic import Case, row_for

THREADS = 64


class Writer:
    def __init__(self, database: Database, handlers: Handlers, case: Case) -> None:
        self._database, self._handlers, self._case = database, handlers, case
        # The changing row's newest revision whose invalidation has returned.
        self.invalidated = 0
        # In seconds, from when each write was due.
        self.latencies: list[float] = []

    def run(self, start: float) -> None:
        case = self._case
        if case.write_ms is None:
            return
        # One row's revisions must be written in order. Other writes don't wait for each other.
        with ThreadPoolExecutor(THREADS if case.changing_id is None else 1) as threads:
            writes = []
            for number in range(math.ceil(case.seconds * 1000 / case.write_ms)):
                due = start + number * case.write_ms / 1000
                time.sleep(max(0, due - time.monotonic()))
                writes.append(threads.submit(self._timed_write, number + 1, due))
        self.latencies = [write.result() for write in writes]

    def _timed_write(self, revision: int, due: float) -> float:
        self._write(revision)
        return time.monotonic() - due

    def _write(self, revision: int) -> None:
        goods_id = self._case.changing_id
        if goods_id is None:
            self._database.write(UNCACHED_ID, str(revision).encode())
            return
        self._database.write(goods_id, row_for(goods_id, revision))
        self._handlers.invalidate(goods_id)
        self.invalidated = revision

    def undo(self) -> None:
        if (goods_id := self._case.changing_id) is not None:
            self._database.write(goods_id, row_for(goods_id))
