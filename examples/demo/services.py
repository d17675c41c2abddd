"""One service written twice. Each readies the cache for a case and returns its handlers."""

from collections.abc import Callable
from typing import NamedTuple

from cacheguard import Cache, Connections

from .database import POOL_SIZE, Database
from .traffic import REAL_IDS, Case, row_for


class Handlers(NamedTuple):
    read: Callable[[int], bytes | None]
    invalidate: Callable[[int], object]


# The last argument is how long a query takes on an idle database, in milliseconds.
Service = Callable[[Connections, Database, Case, int], Handlers]

# LATENCY is this many times an idle query's time.
LATENCY_FACTOR = 4
BREAKER_MS = 250
WAIT_MS = 2_000
GATE_KEY = "ids:goods"


def plain(redis: Connections, database: Database, case: Case, query_ms: int) -> Handlers:
    for goods_id in case.warm_ids:
        redis.send("SET", f"goods:{goods_id}", row_for(goods_id) or b"", "PX", case.warm_ttl_ms)

    def handle(goods_id: int) -> bytes | None:
        value: bytes | None = redis.send("GET", f"goods:{goods_id}")
        if value is None:
            # The empty string stands for "no such row", so that absences are cached here too.
            value = database.query(goods_id) or b""
            redis.send("SET", f"goods:{goods_id}", value, "PX", case.ttl_ms)
        return value or None

    return Handlers(handle, lambda goods_id: redis.send("DEL", f"goods:{goods_id}"))


def guarded(redis: Connections, database: Database, case: Case, query_ms: int) -> Handlers:
    limits = ("CONCURRENT", POOL_SIZE, "LATENCY", LATENCY_FACTOR * max(query_ms, 5))
    # A new policy, so that no run starts with what the last one learnt.
    redis.send("CACHE.POLICY", "DEL", "goods:")
    redis.send("CACHE.POLICY", "SET", "goods:", *limits, "BREAKER", BREAKER_MS)
    redis.send("CACHE.BF.RESERVE", GATE_KEY, "0.01", len(REAL_IDS))
    build = redis.send("CACHE.BF.BUILD", GATE_KEY)
    redis.send("CACHE.BF.MADD", GATE_KEY, *REAL_IDS)
    redis.send("CACHE.BF.READY", GATE_KEY, "TOKEN", build)
    lifetime = ("PX", case.warm_ttl_ms, "JITTER", case.warm_jitter_ms)
    for goods_id in case.warm_ids:
        redis.send("CACHE.SETJ", f"goods:{goods_id}", row_for(goods_id) or b"", *lifetime)

    cache = Cache(
        redis,
        ttl_ms=case.ttl_ms,
        wait_ms=WAIT_MS,
        retry_ms=BREAKER_MS,
        gate=lambda key: (GATE_KEY, key.removeprefix("goods:")),
    )
    return Handlers(
        lambda goods_id: cache.get_or_load(f"goods:{goods_id}", lambda: database.query(goods_id)),
        lambda goods_id: cache.invalidate(f"goods:{goods_id}"),
    )


SERVICES: dict[str, Service] = {"GET/SET": plain, "cacheguard": guarded}
