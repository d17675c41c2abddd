"""The request and the transaction in which a call is made."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._core.scope import SCOPE, RequestScope
from .._core.unit import UNIT, UnitOfWork, current_unit
from . import _requests, _transactions


def known_unit() -> UnitOfWork | None:
    """Enough for a hit. A transaction that has done nothing yet has none."""
    return current_unit() or _transactions.thread.unit


class Work:
    """It is made on the thread that has the database's connections, and may be entered on any."""

    def __init__(self, needs_scope: bool = False) -> None:
        self.scope = _requests.current() or (RequestScope(has_age=False) if needs_scope else None)
        unit, holds_connection = _transactions.look()
        self.unit = current_unit() or unit
        if self.scope is not None:
            self.scope.holds_connection = lambda: holds_connection
        if unit is not None:
            unit.scope = self.scope

    @contextmanager
    def entered(self) -> Iterator[None]:
        scope, unit = SCOPE.set(self.scope), UNIT.set(self.unit)
        try:
            yield
        finally:
            UNIT.reset(unit)
            SCOPE.reset(scope)
