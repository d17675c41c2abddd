"""The six cases: what the cache holds at the start, and which id is asked for when."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

# Odd ids don't exist, so no range check could tell a made-up id from a real one.
REAL_IDS = range(2, 2_002, 2)
LASTING_MS = 600_000


@dataclass(frozen=True)
class Case:
    name: str
    # One id for each request, evenly spaced over `seconds`.
    requests: Sequence[int]
    seconds: float
    warm_ids: Sequence[int] = ()
    warm_ttl_ms: int = LASTING_MS
    warm_jitter_ms: int = 0
    ttl_ms: int = LASTING_MS
    # Its queries use the database's cores, where the others only hold a connection.
    is_heavy: bool = False
    # The time between writes, if there are any. They change `changing_id`, or else an uncached row.
    write_ms: int | None = None
    changing_id: int | None = None
    # The database is down for the middle third of the run.
    has_outage: bool = False


def cases(seconds: float, rate: int) -> list[Case]:
    chance = random.Random(1)
    count = round(seconds * rate)
    run_ms = seconds * 1000

    def draw(pick: Callable[[], int]) -> list[int]:
        return [pick() for _ in range(count)]

    def real_or_made_up() -> int:
        made_up = chance.random() < 0.4
        return chance.randrange(1, 10**9, 2) if made_up else chance.choice(REAL_IDS)

    hot, batch = REAL_IDS[:1], REAL_IDS[:250]
    hot_ttl_ms = round(run_ms / 4)
    zipf = list(accumulate(1 / rank for rank in range(1, len(REAL_IDS) + 1)))
    return [
        Case("Hot key expires", [hot[0]] * count, seconds, hot, hot_ttl_ms, ttl_ms=hot_ttl_ms),
        Case(
            "Mass expiry",
            draw(lambda: chance.choice(batch)),
            seconds,
            warm_ids=batch,
            warm_ttl_ms=round(run_ms / 6),
            warm_jitter_ms=round(run_ms / 2),
        ),
        Case("Made-up ids", draw(real_or_made_up), seconds, warm_ids=REAL_IDS),
        Case(
            "Cold start",
            chance.choices(REAL_IDS, cum_weights=zipf, k=count),
            seconds,
            is_heavy=True,
            write_ms=20,
        ),
        Case(
            "Outage",
            draw(lambda: chance.choice(batch[:100])),
            seconds,
            ttl_ms=round(run_ms / 6),
            has_outage=True,
        ),
        Case("Stock key", [hot[0]] * count, seconds, write_ms=30, changing_id=hot[0]),
    ]


def row_for(goods_id: int, revision: int = 0) -> bytes | None:
    return f"Goods {goods_id}, revision {revision}".encode() if goods_id in REAL_IDS else None


def revision_of(row: bytes | None) -> int:
    return int(row.rpartition(b" ")[2]) if row else 0
