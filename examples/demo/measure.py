"""Plays a case's requests at a service, and sums up what the database and the callers saw."""

import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cacheguard import Connections, Unavailable

from .database import Database
from .services import Handler, Service
from .traffic import Case, row_for

THREADS = 128
STEP_SECONDS = 0.25


@dataclass(frozen=True)
class Run:
    seconds: float
    # In seconds from the first request.
    query_times: list[float]
    # In seconds, for the requests that were answered.
    latencies: list[float]
    shed: int
    # In seconds, the furthest that sending fell behind the schedule.
    lag: float

    @property
    def requests(self) -> int:
        return len(self.latencies) + self.shed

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
        if not self.latencies:
            return math.nan
        return 1000 * sorted(self.latencies)[math.ceil(len(self.latencies) * 0.99) - 1]


def open_connections(redis: Connections) -> None:
    """Fills both pools, as a running service has, so that no run pays for connecting."""

    def wait_in_each_pool(_: int) -> None:
        redis.send("BLPOP", "empty", 1)
        redis.send_blocking("CACHE.GETORMARK", "leased", deadline=time.monotonic() + 1)

    redis.send("CACHE.GETORMARK", "leased", "LEASE", "1m")
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(wait_in_each_pool, range(THREADS)))


def measure(service: Service, redis: Connections, database: Database, case: Case) -> Run:
    def request(handle: Handler, goods_id: int, due: float) -> float | None:
        try:
            row = handle(goods_id)
        except Unavailable:
            return None
        if row != row_for(goods_id):
            raise RuntimeError(f"The answer for id {goods_id} was wrong: {row!r}")
        # From when it was due, so that time spent queueing for a thread counts.
        return time.monotonic() - due

    with ThreadPoolExecutor(THREADS) as threads:
        # The executor would otherwise start its threads in the middle of the run.
        started = threading.Barrier(THREADS, timeout=60)
        list(threads.map(lambda _: started.wait(), range(THREADS)))
        redis.send("FLUSHALL")
        handle = service(redis, database, case)
        database.query_times.clear()
        start = time.monotonic()
        pending, lag = [], 0.0
        for index, goods_id in enumerate(case.requests):
            # Requests keep to the schedule however slow the answers are, as independent users do.
            due = start + case.seconds * index / len(case.requests)
            time.sleep(max(0, due - time.monotonic()))
            lag = max(lag, time.monotonic() - due)
            pending.append(threads.submit(request, handle, goods_id, due))
    outcomes = [future.result() for future in pending]
    return Run(
        case.seconds,
        query_times=[at - start for at in database.query_times],
        latencies=[latency for latency in outcomes if latency is not None],
        shed=outcomes.count(None),
        lag=lag,
    )
