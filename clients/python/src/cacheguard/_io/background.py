"""The library's threads. They exist only while there is work, and none keeps a process alive."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

log = logging.getLogger("cacheguard")

Job = Callable[[], object]

# A silent server holds up a chore for a whole time-out, and those for other servers mustn't wait.
_MOST_WORKERS = 32


def start_thread(job: Job) -> None:
    threading.Thread(target=job, name="cacheguard", daemon=True).start()


def _attempt(job: Job) -> None:
    try:
        job()
    except Exception:
        log.exception("A background job failed")


class Chores:
    """Short commands that nobody waits for, such as giving a lease back."""

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._workers = 0
        self._idle: Future[None] = Future()
        # The collector can end an abandoned call, and so post a chore, at any moment.
        self._mutex = threading.RLock()

    def run(self, job: Job) -> None:
        with self._mutex:
            if self._idle.done():
                self._idle = Future()
            self._jobs.append(job)
            if self._workers < _MOST_WORKERS:
                # No thread can start once the interpreter is exiting.
                with suppress(RuntimeError):
                    start_thread(self._work)
                    self._workers += 1

    def when_idle(self) -> Future[None]:
        with self._mutex:
            if not self._workers and not self._idle.done():
                self._idle.set_result(None)
            return self._idle

    def _work(self) -> None:
        while True:
            with self._mutex:
                if not self._jobs:
                    self._workers -= 1
                    self.when_idle()
                    return
                job = self._jobs.popleft()
            _attempt(job)


class Timers:
    """Jobs run on one thread, so they must not wait for anything."""

    def __init__(self) -> None:
        self._due: dict[object, tuple[float, Job]] = {}
        self._changed = threading.Condition()
        self._wakes_at: float | None = None

    def after(self, seconds: float, job: Job) -> Job:
        """Gives a function that cancels it."""
        timer, when = object(), time.monotonic() + seconds
        with self._changed:
            self._due[timer] = when, job
            if self._wakes_at is None:
                start_thread(self._work)
                self._wakes_at = -math.inf
            elif when < self._wakes_at:
                self._changed.notify()

        def cancel() -> None:
            with self._changed:
                self._due.pop(timer, None)

        return cancel

    def _work(self) -> None:
        while True:
            with self._changed:
                # Copies, since the collector can end an abandoned load, and so cancel a timer.
                if not (due := self._due.copy()):
                    self._wakes_at = None
                    return
                now = time.monotonic()
                # It also wakes now and then, so that it ends soon after its last timer.
                self._wakes_at = min(now + 5, *(when for when, _ in due.values()))
                due.clear()  # Or the wait would keep cancelled jobs alive.
                self._changed.wait(self._wakes_at - now)
                self._wakes_at, now = -math.inf, time.monotonic()
                over = [timer for timer, (when, _) in self._due.copy().items() if when <= now]
                jobs = [each[1] for timer in over if (each := self._due.pop(timer, None))]
            while jobs:
                _attempt(jobs.pop(0))
