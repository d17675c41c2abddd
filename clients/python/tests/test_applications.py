"""Real applications, with several worker processes."""

import sqlite3
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from local_server import HOST, wait_until
from local_site import running

WORKERS = 3
GUNICORN = "gunicorn --bind fd://{fd} --preload --threads 100 --keep-alive 600 "
UVICORN = "uvicorn --fd {fd} --timeout-keep-alive 600 "


def connections_to_every_worker(stack, port):
    """Each stays open, and so stays with the worker that took it."""
    connections, by_worker = [], Counter()

    def open_some():
        some = [HTTPConnection(HOST, port, timeout=60) for _ in range(10)]
        for connection in some:
            stack.callback(connection.close)
            connection.request("GET", "/pid")
        for connection in some:
            worker = connection.getresponse().read()
            if by_worker[worker] < 80 and len(connections) < 200:
                by_worker[worker] += 1
                connections.append(connection)
            else:
                connection.close()
        return len(connections) == 200

    wait_until(open_some, seconds=120)
    assert len(by_worker) == WORKERS
    return connections


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        (GUNICORN + "apps.django_shop:wsgi", "value page template fragment async-value async-page"),
        (UVICORN + "apps.django_shop:asgi", "value template async-value async-page"),
        (UVICORN + "apps.fastapi_shop:app", "async/1 sync/1"),
    ],
    ids=["Django on WSGI", "Django on ASGI", "FastAPI"],
)
def test_200_cold_requests_make_one_query(server, tmp_path, command, paths):
    with ExitStack() as stack:
        path = str(tmp_path / "shop.db")
        database = stack.enter_context(closing(sqlite3.connect(path)))
        database.executescript("CREATE TABLE queries (x); CREATE TABLE goods AS SELECT 42 price")
        port = stack.enter_context(
            running(command, Path(__file__).parent, WORKERS, REDIS_URL=server.url, DATABASE=path)
        )
        connections = connections_to_every_worker(stack, port)
        for queries, path in enumerate(paths.split(), 1):
            for connection in connections:
                connection.request("GET", f"/{path}")
            assert {connection.getresponse().read() for connection in connections} == {b"42"}, path
            assert database.execute("SELECT count(*) FROM queries").fetchone() == (queries,), path
