"""Web servers with several workers, and traffic for `django_site`."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from local_server import HOST

WSGI = "gunicorn --bind fd://{fd} --threads 16 django_site:wsgi"
ASGI = "uvicorn --fd {fd} django_site:asgi"
_WRITES = 0.05


@contextmanager
def running(command: str, folder: Path, workers: int, **environment: str) -> Iterator[int]:
    with socket.create_server((HOST, 0), backlog=1024) as listener:
        words = command.format(fd=listener.fileno()).split()
        with subprocess.Popen(
            [sys.executable, "-m", *words, "--workers", str(workers), "--log-level", "warning"],
            cwd=folder,
            env=os.environ | environment,
            pass_fds=[listener.fileno()],
            process_group=0,
        ) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                os.killpg(process.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Traffic:
    failed: int
    old_rows: int
    queries: int
    #: From when each request was due.
    ms: list[float]


@dataclass(frozen=True)
class Site:
    port: int

    def fetch(self, path: str) -> list[int] | None:
        """None if it fails."""
        with closing(HTTPConnection(HOST, self.port, timeout=60)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return list(map(int, response.read().split())) if response.status == 200 else None

    def serve(self, style: str, rows: int, count: int, per_second: int, seed: int) -> Traffic:
        """Row n is asked for about 1/(n + 1) as often as the first."""
        dice, started = random.Random(seed), time.monotonic()

        def timed(path: str, due: float) -> tuple[list[int] | None, float]:
            return self.fetch(path), (time.monotonic() - due) * 1000

        with ThreadPoolExecutor(32) as threads:
            calls = []
            for number in range(count):
                due = started + number / per_second
                time.sleep(max(0, due - time.monotonic()))
                action = "write" if dice.random() < _WRITES else "read"
                path = f"/{action}/{style}/{int((rows + 1) ** dice.random()) - 1}"
                calls.append(threads.submit(timed, path, due))
        answers = [call.result() for call in calls]
        # At rest, once a suspect row's short life is over.
        time.sleep(0.2)
        old_rows = sum(
            (self.fetch(f"/read/{style}/{row}") or [])[:1] != self.fetch(f"/stored/{row}")
            for row in range(rows)
        )
        failed = sum(answer is None for answer, _ in answers)
        queries = sum(answer[1] for answer, _ in answers if answer)
        return Traffic(failed, old_rows, queries, [ms for _, ms in answers])


@contextmanager
def running_site(
    command: str, backend: str, url: str, database: Mapping[str, Any]
) -> Iterator[Site]:
    """Two workers, each with a pool of four connections if the database is PostgreSQL."""
    pool = {"pool": {"min_size": 4, "max_size": 4}} if "postgresql" in database["ENGINE"] else {}
    own = json.dumps({**database, "OPTIONS": pool})
    folder = Path(__file__).parent
    with running(command, folder, 2, BACKEND=backend, REDIS_URL=url, DATABASE=own) as port:
        yield Site(port)
