"""Plays a case's requests at a service, and sums up what the database and the callers saw."""

import gc
import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cacheguard import Connections, Unavailable

from .database import Database, Outage
from .services import Service
from .traffic import Case, revision_of, row_for
from .writer import Writer

THREADS = 128
STEP_SECONDS = 0.25


@dataclass(frozen=True)
class Run:
    seconds: float
    # In seconds from the first request.
    query_times: list[float]
    # In seconds, for the requests that were answered.
    latencies: list[float]
    # Shed, or failed by the database.
    failed: int
    # In seconds, the furthest that sending fell behind the schedule.
    lag: float
    # Answers older than an invalidation that had returned before their request began.
    outdated: int = 0
    write_latencies: list[float] = field(default_factory=list)

    @property
    def requests(self) -> int:
        return len(self.latencies) + self.failed

    @property
    def queries_per_second(self) -> list[float]:
        """One figure for each step, until the traffic or the backlog of queries ends."""
        counts = Counter(int(at / STEP_SECONDS) for at in self.query_times)
        steps = max(math.ceil(self.seconds / STEP_SECONDS), max(counts, default=0) + 1)
        return [counts[step] / STEP_SECONDS for step in range(steps)]

    @property
    def peak(self) -> float:
        return max(self.queries_per_second)

    @property
    def p99_ms(self) -> float:
        return _p99_ms(self.latencies)

    @property
    def write_p99_ms(self) -> float:
        return _p99_ms(self.write_latencies)


def _p99_ms(seconds: list[float]) -> float:
    return 1000 * sorted(seconds)[math.ceil(len(seconds) * 0.99) - 1] if seconds else math.nan


def open_connections(redis: Connections) -> None:
    """Fills the pool, as a running service has, so that no run pays for connecting."""

    def hold_a_connection(_: int) -> None:
        redis.send("BLPOP", "empty", 1)

    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(hold_a_connection, range(THREADS)))


def measure(
    service: Service, redis: Connections, database: Database, case: Case, query_ms: int
) -> Run:
    def request(goods_id: int, due: float) -> tuple[float, bool] | None:
        oldest = writer.invalidated
        try:
            row = handlers.read(goods_id)
        except (Unavailable, Outage):
            return None
        if row != row_for(goods_id, revision_of(row)):
            raise RuntimeError(f"The answer for id {goods_id} was wrong: {row!r}")
        # From when it was due, so that time spent queueing for a thread counts.
        return time.monotonic() - due, revision_of(row) < oldest

    (database.burden_queries if case.is_heavy else database.slow_queries)(query_ms)
    with ThreadPoolExecutor(THREADS) as threads, ThreadPoolExecutor(1) as writing_thread:
        # The executor would otherwise start its threads in the middle of the run.
        started = threading.Barrier(THREADS, timeout=60)
        list(threads.map(lambda _: started.wait(), range(THREADS)))
        redis.send("FLUSHALL")
        handlers = service(redis, database, case, query_ms)
        writer = Writer(database, handlers, case)
        database.query_times.clear()
        # A collection that scanned the whole program would stop it for long enough to set the p99.
        gc.collect()
        gc.freeze()
        start = time.monotonic()
        writing = writing_thread.submit(writer.run, start)
        pending, lag = [], 0.0
        for index, goods_id in enumerate(case.requests):
            # Requests keep to the schedule however slow the answers are, as independent users do.
            due = start + case.seconds * index / len(case.requests)
            time.sleep(max(0, due - time.monotonic()))
            lag = max(lag, time.monotonic() - due)
            database.is_down = case.has_outage and 3 * index // len(case.requests) == 1
            pending.append(threads.submit(request, goods_id, due))
    gc.unfreeze()
    writing.result()
    writer.undo()
    answers = [answer for future in pending if (answer := future.result())]
    return Run(
        case.seconds,
        query_times=[at - start for at in database.query_times],
        latencies=[latency for latency, _ in answers],
        failed=len(pending) - len(answers),
        lag=lag,
        outdated=sum(is_outdated for _, is_outdated in answers),
        write_latencies=writer.latencies,
    )
