"""The CPU that a hit costs this process. Contenders take turns, and each gets its median round."""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

URL, PARSER = sys.argv[1:]
if PARSER != "hiredis":
    sys.modules["hiredis"] = None  # type: ignore[assignment]  # redis-py then can't import it.

import redis  # noqa: E402
import redis.asyncio  # noqa: E402

import cacheguard  # noqa: E402
import cacheguard.asyncio  # noqa: E402

ROW = b"x" * 100
KEYS = [f"hit:{number}" for number in range(1_000)]
PAGES = [KEYS[start : start + 100] for start in range(0, len(KEYS), 100)] * 10
ROUNDS = 21


def no_query(*_: object) -> NoReturn:
    raise AssertionError("a timed read was no hit")


async def measure(face: Any, plain: Any, is_awaited: bool) -> str:
    cache = face.Cache(face.Connections(URL), ttl_ms=3_600_000)
    local = replace(cache, local_entries=10_000, local_max_age_ms=3_600_000)
    works: list[tuple[Callable[[Any], Any], list[Any]]] = [
        (lambda key: plain.get(key), KEYS),
        (lambda key: cache.get_or_load(key, no_query), KEYS),
        (lambda key: local.get_or_load(key, no_query), KEYS * 10),
        (lambda keys: plain.mget(keys), PAGES),
        (lambda keys: cache.get_or_load_many(keys, no_query), PAGES),
    ]
    costs: list[list[float]] = [[] for _ in works]
    for _ in range(ROUNDS):
        for rounds, (call, arguments) in zip(costs, works, strict=True):
            started = time.process_time()
            for argument in arguments:
                result = await call(argument) if is_awaited else call(argument)
            rounds.append((time.process_time() - started) / len(arguments) * 1e6)
            assert result == ROW or len(result) == 100
    get, hit, local_hit, mget, page = map(statistics.median, costs)
    return (
        f"`GET` {get:.0f}, `MGET` {mget:.0f} | {hit / get:.2f}x | {page / mget:.2f}x | "
        f"{local_hit / get:.3f}x"
    )


async def main() -> None:
    blocking = redis.Redis.from_url(URL)
    blocking.mset(dict.fromkeys(KEYS, ROW))
    print(f"| blocking, {PARSER} parser | {await measure(cacheguard, blocking, False)} |")
    async with redis.asyncio.Redis.from_url(URL) as awaited:
        print(f"| asyncio, {PARSER} parser | {await measure(cacheguard.asyncio, awaited, True)} |")


asyncio.run(main())
