"""A table of goods behind a connection pool, which notes when each query ran."""

import queue
import sqlite3
import tempfile
import threading
import time
import timeit
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg

from .traffic import REAL_IDS, row_for

POOL_SIZE = 12
# No request reads this row.
UNCACHED_ID = 0
# Keeps a core of the database busy, for a time that grows with the number.
COUNT_TO = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})"
    " SELECT count(*) FROM n"
)


class Outage(Exception):
    pass


class Database:
    def __init__(self, name: str, connections: Sequence[Any], table: str, mark: str) -> None:
        """`mark` stands for a parameter in this database's SQL."""
        self.name = name
        self.query_times: list[float] = []
        self.is_down = False
        self._select = f"SELECT body FROM {table} WHERE id = {mark}"
        self._update = f"UPDATE {table} SET body = {mark} WHERE id = {mark}"
        self._pool = Pool(connections)
        self._delay_ms = self._count = 0

    def slow_queries(self, delay_ms: int) -> None:
        """Each holds its connection this much longer, and takes nothing from the others."""
        self._delay_ms, self._count = delay_ms, 0

    def burden_queries(self, work_ms: int) -> None:
        """Each works for this long on an idle database, so they compete for its cores."""
        sample = 100_000
        with self._pool.connection() as connection:
            seconds = min(timeit.repeat(lambda: _count_to(connection, sample), number=1, repeat=3))
        self._delay_ms, self._count = 0, round(sample * work_ms / 1000 / seconds)

    def query(self, goods_id: int) -> bytes | None:
        with self._pool.connection() as connection:
            self.query_times.append(time.monotonic())
            is_down = self.is_down
            rows = connection.execute(self._select, (goods_id,)).fetchall()
            _count_to(connection, self._count)
            time.sleep(self._delay_ms / 1000)
        if is_down:
            raise Outage
        return bytes(rows[0][0]) if rows else None

    def write(self, goods_id: int, body: bytes | None) -> None:
        with self._pool.connection() as connection:
            connection.execute(self._update, (body, goods_id))


def _count_to(connection: Any, number: int) -> None:
    if number:
        connection.execute(COUNT_TO.format(number)).fetchall()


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
def open_sqlite() -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="cacheguard-") as directory, ExitStack() as stack:
        path = Path(directory, "goods.db")
        pool = [
            stack.enter_context(
                closing(sqlite3.connect(path, check_same_thread=False, isolation_level=None))
            )
            for _ in range(POOL_SIZE)
        ]
        # So that a write waits neither for readers nor for the disk.
        for connection in pool:
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        pool[0].execute("CREATE TABLE goods (id INTEGER PRIMARY KEY, body BLOB NOT NULL)")
        pool[0].executemany("INSERT INTO goods VALUES (?, ?)", _rows())
        name = f"SQLite {sqlite3.sqlite_version}"
        yield Database(name, pool, "goods", "?")


@contextmanager
def open_postgresql(url: str) -> Iterator[Database]:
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
        yield Database(name, pool, table, "%s")


def _rows() -> list[tuple[int, bytes | None]]:
    return [(UNCACHED_ID, b""), *((goods_id, row_for(goods_id)) for goods_id in REAL_IDS)]
