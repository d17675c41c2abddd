"""One service written twice. Each readies the cache for a case and returns its request handler."""

from collections.abc import Callable

from cacheguard import Cache, Connections

from .database import Database
from .traffic import REAL_IDS, Case, row_for

Handler = Callable[[int], bytes | None]
Service = Callable[[Connections, Database, Case], Handler]

CONCURRENT = 8
WAIT_MS = 250
GATE_KEY = "ids:goods"


def plain(redis: Connections, database: Database, case: Case) -> Handler:
    for goods_id in case.warm_ids:
        redis.send("SET", f"goods:{goods_id}", row_for(goods_id) or b"", "PX", case.warm_ttl_ms)

    def handle(goods_id: int) -> bytes | None:
        value: bytes | None = redis.send("GET", f"goods:{goods_id}")
        if value is None:
            # The empty string stands for "no such row", so that absences are cached here too.
            value = database.query(goods_id) or b""
            redis.send("SET", f"goods:{goods_id}", value, "PX", case.ttl_ms)
        return value or None

    return handle


def guarded(redis: Connections, database: Database, case: Case) -> Handler:
    redis.send("CACHE.POLICY", "SET", "goods:", "CONCURRENT", CONCURRENT)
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
        gate=lambda key: (GATE_KEY, key.removeprefix("goods:")),
    )
    return lambda goods_id: cache.get_or_load(f"goods:{goods_id}", lambda: database.query(goods_id))


SERVICES: dict[str, Service] = {"GET/SET": plain, "cacheguard": guarded}
