"""Lets the callers that wait for one key share one blocking call, and one load.

They are served in rounds. A caller joins only a round that has yet to be sent, so whatever it is
given was read or loaded after its call began. One that joined a round under way could get a row
from before an invalidation that it knows of.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import cast

from .._io.background import start_thread
from .._io.commands import Command
from .._io.node import Wait
from .._io.router import Router
from .._io.runtime import settle
from .._reply import Reply
from .load import Grant, Load, Retry

#: Between two questions, where the server could not be asked to wait.
POLL_S = 0.025


#: A final reply, a load of the caller's own, another caller's load to follow, or a new start.
Verdict = Reply | Grant | Load | Retry | Exception


@dataclass(frozen=True, eq=False)
class _Member:
    command: Command
    deadline: float
    #: Cancelled when the caller gives up.
    verdict: Future[Verdict] = field(default_factory=Future)


class MergedWaits:
    def __init__(self, router: Router, give_back: Callable[[Iterable[Load]], None]) -> None:
        self._router = router
        self._give_back = give_back
        self._mutex = threading.Lock()
        #: For each line that has a round under way, the members of its next.
        self._lines: dict[Hashable, dict[Future[Verdict], _Member]] = {}

    def join(self, line: Hashable, command: Command, deadline: float) -> Future[Verdict] | None:
        """None if every blocking connection is in use."""
        member = _Member(command, deadline)
        with self._mutex:
            if line not in self._lines:
                if not self._router.blocking_places.acquire(blocking=False):
                    return None
                start_thread(lambda: self._serve(line))
            self._lines.setdefault(line, {})[member.verdict] = member
        # It must not hold the member: that cycle would keep the value until a garbage collection.
        member.verdict.add_done_callback(lambda verdict: self._leave(line, verdict))
        return member.verdict

    def _leave(self, line: Hashable, verdict: Future[Verdict]) -> None:
        with self._mutex:
            self._lines.get(line, {}).pop(verdict, None)

    def _serve(self, line: Hashable) -> None:
        while True:
            with self._mutex:
                members = list(self._lines[line].values())
                if not members:
                    del self._lines[line]
                    self._router.blocking_places.release()
                    return
                self._lines[line] = {}
            try:
                again = self._run_round(members)
            except Exception as error:
                again = _tell(members, error)
            with self._mutex:
                waiting = {each.verdict: each for each in again if not each.verdict.done()}
                self._lines[line] = waiting | self._lines[line]

    def _run_round(self, members: list[_Member]) -> list[_Member]:
        """Gives those that it has no answer for."""
        first, *others = members
        deadline = max(each.deadline for each in members)
        command = (*first.command, b"RELAY")
        reply = Reply.parse(self._router.send_blocking(command, deadline, Wait()))
        if reply.status == "wait":
            if time.monotonic() < deadline:
                time.sleep(POLL_S)
            return members
        if reply.status == "denied":
            settle(first.verdict, reply)
            return others
        if not reply.is_grant:
            return _tell(members, reply)
        load = Load(cast(str, first.command[1]), reply)
        if not settle(first.verdict, Grant(reply, load)):
            # It was asked for in that caller's name.
            self._give_back([load])
            return others
        if reply.status == "refresh":
            return _tell(others, Reply("stale", reply.value, None, 0))
        # If the last result couldn't be shared, waiting for this one would most likely be in vain.
        return _tell(others, load if reply.is_awaited else Retry.ALONE)


def _tell(members: list[_Member], verdict: Verdict) -> list[_Member]:
    for member in members:
        settle(member.verdict, verdict)
    return []
