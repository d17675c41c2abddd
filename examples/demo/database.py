"""A table of goods behind a connection pool, which notes when each query ran."""

import queue
import sqlite3
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg

from .traffic import REAL_IDS, row_for

POOL_SIZE = 12


class Database:
    def __init__(self, name: str, connections: Sequence[Any], select: str, delay_ms: int) -> None:
        self.name = name
        self.delay_ms = delay_ms
        self.query_times: list[float] = []
        self._select = select
        self._pool = Pool(connections)

    def query(self, goods_id: int) -> bytes | None:
        with self._pool.connection() as connection:
            rows = connection.execute(self._select, (goods_id,)).fetchall()
            self.query_times.append(time.monotonic())
            time.sleep(self.delay_ms / 1000)
        return bytes(rows[0][0]) if rows else None


class Pool:
    """Serves in arrival order: letting newcomers overtake would inflate the slowest requests."""

    def __init__(self, connections: Sequence[Any]) -> None:
        self._idle = list(connections)
        self._waiters: deque[queue.SimpleQueue[Any]] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def connection(self) -> Iterator[Any]:
        turn: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with self._lock:
            if self._idle:
                turn.put(self._idle.pop())
            else:
                self._waiters.append(turn)
        connection = turn.get()
        try:
            yield connection
        finally:
            with self._lock:
                if self._waiters:
                    self._waiters.popleft().put(connection)
                else:
                    self._idle.append(connection)


@contextmanager
def open_sqlite(delay_ms: int) -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="cacheguard-") as directory, ExitStack() as stack:
        path = Path(directory, "goods.db")
        pool = [
            stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
            for _ in range(POOL_SIZE)
        ]
        with pool[0] as setup:
            setup.execute("CREATE TABLE goods (id INTEGER PRIMARY KEY, body BLOB NOT NULL)")
            setup.executemany("INSERT INTO goods VALUES (?, ?)", _rows())
        name = f"SQLite {sqlite3.sqlite_version}"
        yield Database(name, pool, "SELECT body FROM goods WHERE id = ?", delay_ms)


@contextmanager
def open_postgresql(url: str, delay_ms: int) -> Iterator[Database]:
    table = f"cacheguard_demo_{uuid.uuid4().hex}"
    with ExitStack() as stack:
        pool = [
            stack.enter_context(psycopg.connect(url, autocommit=True, connect_timeout=10))
            for _ in range(POOL_SIZE)
        ]
        setup = pool[0]
        setup.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, body bytea NOT NULL)")
        stack.callback(setup.execute, f"DROP TABLE {table}")
        setup.cursor().executemany(f"INSERT INTO {table} VALUES (%s, %s)", _rows())
        name = f"PostgreSQL {setup.info.server_version // 10_000}"
        yield Database(name, pool, f"SELECT body FROM {table} WHERE id = %s", delay_ms)


def _rows() -> list[tuple[int, bytes | None]]:
    return [(goods_id, row_for(goods_id)) for goods_id in REAL_IDS]
