"""The caches' figures as Prometheus metrics."""

from collections.abc import Iterator
from typing import Protocol

from prometheus_client.core import CounterMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from ._core.stats import Stats


class HasStats(Protocol):
    @property
    def stats(self) -> Stats: ...


class CacheCollector(Collector):
    """`REGISTRY.register(CacheCollector(goods=cache))`. It reports this process alone."""

    def __init__(self, **caches: HasStats) -> None:
        self._caches = caches

    def collect(self) -> Iterator[Metric]:
        reads = CounterMetricFamily(
            "cacheguard_client_reads", "Reads, by how they ended", labels=["cache", "status"]
        )
        loads = SummaryMetricFamily(
            "cacheguard_client_load_seconds", "Calls of a loader", labels=["cache"]
        )
        failures = CounterMetricFamily(
            "cacheguard_client_failed_loads",
            "Loads that raised or were cancelled",
            labels=["cache"],
        )
        for name, cache in self._caches.items():
            stats = cache.stats
            for status, count in list(stats.reads.items()):
                reads.add_metric([name, status], count)
            loads.add_metric([name], stats.loads, stats.load_seconds)
            failures.add_metric([name], stats.failed_loads)
        yield from (reads, loads, failures)
