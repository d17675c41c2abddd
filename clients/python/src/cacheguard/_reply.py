"""The four elements of a read's reply."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self


class Reply(NamedTuple):
    status: str
    value: bytes | None
    token: bytes | None
    ms: int

    @classmethod
    def parse(cls, elements: Sequence[Any]) -> Self:
        status, value, token, ms = elements
        return cls(status.decode(), value, token, ms)

    @classmethod
    def of_row(cls, value: bytes | None) -> Self:
        return cls("null" if value is None else "hit", value, None, 0)

    @property
    def is_fresh(self) -> bool:
        return self.status in ("hit", "null")

    @property
    def is_grant(self) -> bool:
        return self.status in ("lease", "refresh")

    @property
    def is_worth_a_wait(self) -> bool:
        """With BLOCK, a load that only CONCURRENT holds back queues for a permit."""
        return self.status in ("wait", "shed")

    @property
    def is_refusal(self) -> bool:
        """That includes any status that a later release adds."""
        return self.status not in ("hit", "null", "stale", "lease", "refresh")


#: For a caller that loads without the server's leave: in an outage, or in passive mode.
NO_LEASE = Reply("lease", None, None, 0)
NO_ROW = Reply.of_row(None)
