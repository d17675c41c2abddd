"""Runs one query for a set of leases: extends them meanwhile, then fills or aborts them."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .connections import REDIS_ERRORS, Argument, Connections

# Leaves out, or maps to None, the keys that have no row.
BatchLoader = Callable[[list[str]], Mapping[str, bytes | None]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Leases:
    redis: Connections
    tokens: Mapping[str, bytes]
    fill_options: Sequence[Argument]
    lease_ms: int
    max_load_ms: int
    retry_ms: int

    def load(self, loader: BatchLoader) -> dict[str, bytes | None]:
        done = threading.Event()
        threading.Thread(target=self._extend_until, args=(done,), daemon=True).start()
        try:
            rows = loader(list(self.tokens))
            values = {key: rows.get(key) for key in self.tokens}
        except Exception:
            self._send(lambda key, token: ["CACHE.ABORT", key, token, "RETRY", self.retry_ms])
            raise
        finally:
            done.set()
        self._send(lambda key, token: self._fill(key, token, values[key]))
        return values

    def load_in_background(self, loader: BatchLoader) -> None:
        def refresh() -> None:
            try:
                self.load(loader)
            except Exception:
                log.exception("Could not refresh %s", list(self.tokens))

        threading.Thread(target=refresh).start()

    def _fill(self, key: str, token: bytes, value: bytes | None) -> list[Argument]:
        if value is None:
            return ["CACHE.SETNULL", key, "TOKEN", token]
        return ["CACHE.SETJ", key, value, *self.fill_options, "TOKEN", token]

    def _extend_until(self, done: threading.Event) -> None:
        # Without a limit, a loader that hangs would keep everyone else from loading these keys.
        give_up = time.monotonic() + self.max_load_ms / 1000
        while not done.wait(self.lease_ms / 3000) and time.monotonic() < give_up:
            self._send(lambda key, token: ["CACHE.EXTEND", key, token, self.lease_ms])

    def _send(self, command: Callable[[str, bytes], list[Argument]]) -> None:
        """Only logs a failure: the caller still gets its rows, and a lease ends by itself."""
        commands = [command(key, token) for key, token in self.tokens.items()]
        try:
            replies = self.redis.send_all(commands)
        except REDIS_ERRORS as error:
            replies = [error] * len(commands)
        for (name, key, *_), reply in zip(commands, replies, strict=True):
            if isinstance(reply, Exception):
                log.warning("%s %s failed: %s", name, key, reply)
