"""A Django site under reads and writes, and the cost of a hit, beside the stock back ends."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

from local_database import running_database
from local_server import Server
from local_site import WSGI, Traffic, running_site

PAIRS = {
    "Django's": (
        "django.core.cache.backends.redis.RedisCache",
        "cacheguard.django.CacheguardCache",
    ),
    "django-redis": ("django_redis.cache.RedisCache", "cacheguard.django.CacheguardRedisCache"),
}
ROWS = 100
PER_SECOND = 200
ROUNDS = 5
HIT_ROUNDS = 21
KEYS = [f"hit:{number}" for number in range(500)]
HITS: dict[str, Callable[[Any, str], Any]] = {
    "`get`": lambda cache, key: cache.get(key),
    "`get_or_set`": lambda cache, key: cache.get_or_set(key, int),
}


def _micros(hit: Callable[[Any, str], Any], cache: Any) -> float:
    started = time.process_time()
    for key in KEYS:
        assert hit(cache, key)
    return (time.process_time() - started) / len(KEYS) * 1e6


def print_hits(server: Server) -> None:
    settings.configure()
    print("\n| A hit through | Stock, µs | Ratio |\n| --- | ---: | ---: |")
    for family, backends in PAIRS.items():
        caches = [import_string(backend)(server.url, {}) for backend in backends]
        caches[0].set_many(dict.fromkeys(KEYS, "x" * 100))
        for name, hit in HITS.items():
            rounds = [[_micros(hit, cache) for cache in caches] for _ in range(HIT_ROUNDS)]
            stock, ours = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {family} {name} | {stock:.0f} | {ours / stock:.2f}x |", flush=True)


def _print_row(name: str, rounds: list[Traffic]) -> None:
    ms = sorted(each for traffic in rounds for each in traffic.ms)
    failed, old, queries = map(
        sum, zip(*((it.failed, it.old_rows, it.queries) for it in rounds), strict=True)
    )
    print(f"| {name} | {failed} | {old} | {queries} | {ms[len(ms) * 99 // 100]:.1f} |", flush=True)


def print_site(server: Server) -> None:
    print("\n| Site | Failed | Old rows at rest | Queries | p99 ms |\n| --- |" + " ---: |" * 4)
    with (
        running_database("postgresql") as database,
        running_site(WSGI, PAIRS["Django's"][0], server.url, database) as stock,
        running_site(WSGI, PAIRS["Django's"][1], server.url, database) as ours,
    ):
        stock.fetch(f"/reset/{ROWS}")
        for style in ("get_or_set", "by_hand"):
            rounds: dict[str, list[Traffic]] = {"stock": [], "cacheguard": []}
            for seed in range(1 + ROUNDS):
                for site, own in zip((stock, ours), rounds.values(), strict=True):
                    server.send("FLUSHALL")
                    own.append(site.serve(style, ROWS, 5 * PER_SECOND, PER_SECOND, seed))
            for name, (_warm_up, *own) in rounds.items():
                _print_row(f"{style}, {name}", own)
