import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import psycopg
import pytest

from cacheguard import Connections
from local_server import running_server

from .database import Database, open_sqlite
from .local_postgresql import running_postgresql
from .measure import Run, measure
from .report import losses, warnings
from .services import Handlers, guarded, plain
from .traffic import REAL_IDS, Case, cases

EXAMPLES = Path(__file__).resolve().parents[1]
QUERY_MS = 20


@pytest.fixture
def redis() -> Iterator[Connections]:
    with running_server() as server, closing(Connections(server.url)) as connections:
        yield connections


@pytest.fixture
def database() -> Iterator[Database]:
    with open_sqlite() as opened:
        yield opened


def run_demo(*arguments: str, database_url: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "demo", *arguments],
        cwd=EXAMPLES,
        env=os.environ | {"PYTHONPATH": "../clients/python/support", "DATABASE_URL": database_url},
        capture_output=True,
        text=True,
    )


def test_the_traffic_is_the_same_every_time() -> None:
    assert cases(2, 100) == cases(2, 100)
    assert [len(case.requests) for case in cases(2, 100)] == [200] * 6


def test_figures_come_from_the_times_recorded() -> None:
    latencies = [ms / 1000 for ms in range(200, 0, -1)]
    run = Run(0.5, query_times=[0.0, 0.1, 0.2, 0.8], latencies=latencies, failed=5, lag=0)
    assert run.queries_per_second == [12, 0, 0, 4]
    assert (run.peak, run.requests) == (12, 205)
    assert run.p99_ms == pytest.approx(198)


def test_a_run_that_fell_behind_is_flagged() -> None:
    runs = {"punctual": Run(1, [], [], 0, lag=0.01), "late": Run(1, [], [], 0, lag=0.5)}
    [warning] = warnings({"Case": runs})
    assert warning.startswith("Case, late: requests were sent up to 500 ms late")


def test_a_stampede_is_one_query(redis: Connections, database: Database) -> None:
    run = measure(
        guarded, redis, database, Case("stampede", [REAL_IDS[0]] * 50, seconds=0), QUERY_MS
    )
    assert (run.requests, len(run.query_times)) == (50, 1)


def test_the_gate_stops_most_made_up_ids(redis: Connections, database: Database) -> None:
    case = Case("made up", range(1, 400, 2), seconds=0)
    assert len(measure(plain, redis, database, case, QUERY_MS).query_times) == 200
    assert len(measure(guarded, redis, database, case, QUERY_MS).query_times) < 25


def test_a_shed_request_is_not_counted_as_answered(redis: Connections, database: Database) -> None:
    redis.send("CACHE.POLICY", "SET", "", "RATE", 0)
    case = Case("refused", REAL_IDS[:10], seconds=0, warm_ids=REAL_IDS[:3])
    run = measure(guarded, redis, database, case, QUERY_MS)
    assert (run.failed, len(run.latencies), run.query_times) == (7, 3, [])


def test_a_wrong_answer_stops_the_demo(redis: Connections, database: Database) -> None:
    def careless(*_: object) -> Handlers:
        return Handlers(lambda _: None, lambda _: None)

    with pytest.raises(RuntimeError, match="was wrong"):
        measure(careless, redis, database, Case("one", REAL_IDS[:1], seconds=0), QUERY_MS)


def test_a_row_that_cacheguard_loses_is_named() -> None:
    runs = {"plain": Run(1, [0], [0.1], 0, lag=0), "guarded": Run(1, [0], [0.11], 3, lag=0)}
    assert list(losses({"Case": runs})) == [
        "Case: guarded did worse, with 3 failed requests against 0."
    ]


def test_only_the_plain_cache_serves_outdated_stock(redis: Connections, database: Database) -> None:
    case = Case("stock", [REAL_IDS[0]] * 100, seconds=1, write_ms=30, changing_id=REAL_IDS[0])
    assert measure(plain, redis, database, case, query_ms=100).outdated > 0
    run = measure(guarded, redis, database, case, query_ms=100)
    assert (run.outdated, len(run.write_latencies)) == (0, 34)


def test_the_breaker_spares_a_database_that_is_down(redis: Connections, database: Database) -> None:
    case = Case("outage", REAL_IDS[:180], seconds=1.5, has_outage=True)
    assert len(measure(plain, redis, database, case, query_ms=0).query_times) == 180
    measure(guarded, redis, database, case, query_ms=0)
    assert redis.send("INFO", "cacheguard")["cacheguard_breaker_opens"] > 0


def test_it_runs_on_postgresql_and_leaves_no_table(tmp_path: Path) -> None:
    with running_postgresql() as url:
        assert "PostgreSQL" in check_short_run(tmp_path, url)
        with psycopg.connect(url) as connection:
            assert connection.execute("SELECT * FROM pg_stat_user_tables").fetchall() == []


def test_it_runs_on_sqlite(tmp_path: Path) -> None:
    assert "SQLite" in check_short_run(tmp_path, "")


def check_short_run(tmp_path: Path, url: str) -> str:
    path = tmp_path / "demo.svg"
    demo = run_demo("--seconds", "1", "--rate", "40", "--picture", str(path), database_url=url)
    assert demo.returncode == 0, demo.stderr
    assert "slowed by 50 ms" in demo.stdout
    drawn = list(ElementTree.parse(path).getroot().itertext())
    for case in cases(1, 40):
        rows = [
            line.split() for line in demo.stdout.splitlines() if line.startswith(f"{case.name} ")
        ]
        assert [row[-8:-6] for row in rows] == [["GET/SET", "40"], ["cacheguard", "40"]]
        assert case.name in drawn
    return demo.stdout


def test_bad_input_gets_a_clear_error() -> None:
    assert "--rate: must be a whole number from 1" in run_demo("--rate", "0").stderr
    assert "must start with postgresql://" in run_demo(database_url="goods.db").stderr
