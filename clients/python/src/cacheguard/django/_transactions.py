"""Follows the transactions of every database alias. Like Django's own, they belong to a thread."""

import functools
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from redis import exceptions

from .._core.query import RUNNING
from .._core.unit import UnitOfWork
from .._io.background import log
from .._io.runtime import BLOCKING, drive

_READ = re.compile(
    r"[\s(]*(?:/\*.*?\*/\s*)*(SELECT|WITH|SHOW|SET|SAVEPOINT|RELEASE)\b", re.I | re.S
)
_LOCKS_OR_WRITES = re.compile(r"\b(?:UPDATE|INSERT|DELETE|MERGE|SHARE)\b(?![\"`])", re.I)
# For a connection that doesn't say when it was opened.
_LONG_REQUEST_S = 10


class _Thread(threading.local):
    def __init__(self) -> None:
        #: One unit serves all the aliases, and ends with the last of their transactions.
        self.unit: UnitOfWork | None = None
        self.aliases: set[str] = set()


thread = _Thread()


def _open_connections() -> list[Any]:
    return [it for it in connections.all(initialized_only=True) if it.connection is not None]


def _opened(connection: Any) -> float:
    if connection.close_at is None:
        return time.monotonic() - _LONG_REQUEST_S
    opened: float = connection.close_at - connection.settings_dict["CONN_MAX_AGE"]
    return opened


def first_connected() -> float:
    """This thread has read no row before that."""
    return min(map(_opened, _open_connections()), default=time.monotonic())


def _is_in_transaction(connection: Any) -> bool:
    """A TestCase's own never commits, and stands for none."""
    blocks = connection.atomic_blocks
    return not connection.autocommit and not (blocks and blocks[0]._from_testcase)


def _join(connection: Any) -> UnitOfWork:
    thread.aliases.add(connection.alias)
    thread.unit = thread.unit or UnitOfWork(read_only=True)
    return thread.unit


def look() -> tuple[UnitOfWork | None, bool]:
    """This thread's unit, and whether it holds a connection."""
    opened = _open_connections()
    for connection in opened:
        is_new = _install(connection)
        if _is_in_transaction(connection):
            unit = _join(connection)
            if is_new:
                # It is older than this module, and may have done anything.
                unit.started = min(unit.started, _opened(connection))
                unit.note_write()
    return thread.unit, bool(opened)


@receiver(connection_created)
def _install(connection: Any, **_: Any) -> bool:
    is_new = _watch not in connection.execute_wrappers
    if is_new:
        # Not last, since the application's `execute_wrapper` removes the last.
        connection.execute_wrappers.insert(0, _watch)
    return is_new


def _watch(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
    query = RUNNING.get()
    if query is not None:
        query.note_read()
    if _is_in_transaction(connection := context["connection"]):
        unit, text = _join(connection), str(sql)
        if text.startswith("ROLLBACK"):
            _note_rollback(unit)
        elif not _READ.match(text) or _LOCKS_OR_WRITES.search(text):
            unit.note_write()
            if query is not None:
                query.note_own_write(unit)
    return execute(sql, params, many, context)


def _note_rollback(unit: UnitOfWork) -> None:
    unit.rolled_back(0)
    if unit.writes and (query := RUNNING.get()):
        query.distrust()


def _leave(connection: Any, commits: bool) -> None:
    unit = thread.unit
    if unit is None or connection.alias not in thread.aliases:
        return
    thread.aliases.remove(connection.alias)
    if not commits:
        _note_rollback(unit)
    if not thread.aliases:
        thread.unit = None
        try:
            drive(unit.end(BLOCKING, commits))
        except exceptions.RedisError:
            log.exception("Could not update a cache after a transaction")


def _follow(name: str) -> None:
    """Django has no signal for a rollback, and drops an `on_commit` with its savepoint."""
    own = getattr(BaseDatabaseWrapper, name)

    @functools.wraps(own)
    def followed(connection: Any) -> None:
        try:
            own(connection)
        except BaseException:
            # Inside `atomic` it has only been refused.
            if not connection.in_atomic_block:
                _leave(connection, commits=False)
            raise
        _leave(connection, commits=name == "commit")

    setattr(BaseDatabaseWrapper, name, followed)


def _follow_autocommit() -> None:
    """A transaction in which only the cache was used ends without a commit."""
    own = BaseDatabaseWrapper.set_autocommit

    @functools.wraps(own)
    def followed(connection: Any, autocommit: bool, *more: Any, **named: Any) -> None:
        if autocommit and not connection.in_atomic_block:
            _leave(connection, commits=True)
        own(connection, autocommit, *more, **named)

    BaseDatabaseWrapper.set_autocommit = followed  # type: ignore[method-assign, assignment]


_follow_autocommit()
for _name in ("commit", "rollback", "close"):
    _follow(_name)
