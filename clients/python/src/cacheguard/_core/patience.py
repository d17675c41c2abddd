"""How long a caller waits for another's load, and what it does then."""

from typing import Any, NamedTuple

from .._reply import Reply
from .options import Options


class Patience(NamedTuple):
    total_ms: int
    #: After this long it loads beside a loader that may be stuck.
    hedge_ms: int
    #: The refusals that the user has chosen over a query.
    accepts: tuple[str, ...] = ()

    @property
    def hedges(self) -> bool:
        return not self.accepts

    def overrules(self, answer: object) -> bool:
        """Whether to ask once more with HEDGE, which only a policy can refuse."""
        return (
            isinstance(answer, Reply)
            and answer.is_worth_a_wait
            and answer.status not in self.accepts
        )

    def under(self, options: Options[Any]) -> "Patience":
        accepts = ("shed",) if options.retry_ms else ()
        if options.wait_ms is None or not self.total_ms:
            return self._replace(accepts=accepts)
        return Patience(options.wait_ms, self.hedge_ms, (*accepts, "wait"))


PATIENT = Patience(30_000, 10_000)
#: The loader may be waiting for the database connection that this caller holds.
HOLDING_A_CONNECTION = Patience(2_000, 100)
NEVER_WAITING = Patience(0, 100)
