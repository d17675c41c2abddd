import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cacheguard import Connections
from local_server import running_server

from .database import Database, open_sqlite
from .measure import Run, measure
from .report import warnings
from .services import Handler, guarded, plain
from .traffic import REAL_IDS, Case, cases

EXAMPLES = Path(__file__).resolve().parents[1]


@pytest.fixture
def redis() -> Iterator[Connections]:
    with running_server() as server, closing(Connections(server.url)) as connections:
        yield connections


@pytest.fixture
def database() -> Iterator[Database]:
    with open_sqlite(delay_ms=20) as opened:
        yield opened


def run_demo(*arguments: str, database_url: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "demo", *arguments],
        cwd=EXAMPLES,
        env=os.environ | {"PYTHONPATH": "python", "DATABASE_URL": database_url},
        capture_output=True,
        text=True,
    )


def test_the_traffic_is_the_same_every_time() -> None:
    assert cases(2, 100) == cases(2, 100)
    assert [len(case.requests) for case in cases(2, 100)] == [200] * 4


def test_figures_come_from_the_times_recorded() -> None:
    latencies = [ms / 1000 for ms in range(200, 0, -1)]
    run = Run(0.5, query_times=[0.0, 0.1, 0.2, 0.8], latencies=latencies, shed=5, lag=0)
    assert run.queries_per_second == [12, 0, 0, 4]
    assert (run.peak, run.requests) == (12, 205)
    assert run.p99_ms == pytest.approx(198)


def test_a_run_that_fell_behind_is_flagged() -> None:
    runs = {"punctual": Run(1, [], [], 0, lag=0.01), "late": Run(1, [], [], 0, lag=0.5)}
    [warning] = warnings({"Case": runs})
    assert warning.startswith("Case, late: requests were sent up to 500 ms late")


def test_a_stampede_is_one_query(redis: Connections, database: Database) -> None:
    run = measure(guarded, redis, database, Case("stampede", [REAL_IDS[0]] * 50, seconds=0))
    assert (run.requests, len(run.query_times)) == (50, 1)


def test_the_gate_stops_most_made_up_ids(redis: Connections, database: Database) -> None:
    case = Case("made up", range(1, 400, 2), seconds=0)
    assert len(measure(plain, redis, database, case).query_times) == 200
    assert len(measure(guarded, redis, database, case).query_times) < 25


def test_a_shed_request_is_not_counted_as_answered(redis: Connections, database: Database) -> None:
    redis.send("CACHE.POLICY", "SET", "goods:", "RATE", 0)
    case = Case("refused", REAL_IDS[:10], seconds=0, warm_ids=REAL_IDS[:3])
    run = measure(guarded, redis, database, case)
    assert (run.shed, len(run.latencies), run.query_times) == (7, 3, [])


def test_a_wrong_answer_stops_the_demo(redis: Connections, database: Database) -> None:
    def careless(*_: object) -> Handler:
        return lambda _: None

    with pytest.raises(RuntimeError, match="was wrong"):
        measure(careless, redis, database, Case("one", REAL_IDS[:1], seconds=0))


def test_a_short_run_prints_every_case_and_draws_it(tmp_path: Path) -> None:
    path = tmp_path / "demo.svg"
    demo = run_demo("--seconds", "1", "--rate", "40", "--picture", str(path))
    assert demo.returncode == 0, demo.stderr
    assert "slowed by 50 ms" in demo.stdout
    drawn = list(ElementTree.parse(path).getroot().itertext())
    for case in cases(1, 40):
        rows = [line.split() for line in demo.stdout.splitlines() if line.startswith(case.name)]
        assert [row[-6:-4] for row in rows] == [["GET/SET", "40"], ["cacheguard", "40"]]
        assert case.name in drawn


def test_bad_input_gets_a_clear_error() -> None:
    assert "--rate: must be a whole number from 1" in run_demo("--rate", "0").stderr
    assert "must start with postgresql://" in run_demo(database_url="goods.db").stderr
