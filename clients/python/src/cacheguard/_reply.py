"""A read's reply."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self


class Reply(NamedTuple):
    status: str
    value: bytes | None
    token: bytes | None
    ms: int
    #: Only with DETAILS: whether others would wait for this lease, and what the value is.
    is_awaited: bool = True
    is_suspect: bool = False
    tags: Collection[str] = ()

    @classmethod
    def parse(cls, elements: Sequence[Any]) -> Self:
        status, value, token, ms, *details = elements
        if not details:
            return cls(status.decode(), value, token, ms)
        tags = [tag.decode(errors="surrogateescape") for tag in details[2]]
        return cls(status.decode(), value, token, ms, bool(details[0]), bool(details[1]), tags)

    @classmethod
    def of_row(cls, value: bytes | None, tags: Collection[str] = ()) -> Self:
        return cls("null" if value is None else "hit", value, None, 0, tags=tags)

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


#: For a caller that loads without the server's leave: in an outage, or after its own change.
NO_LEASE = Reply("lease", None, None, 0)
NO_ROW = Reply.of_row(None)
