"""Values and nulls in this process's memory, as bytes, so that no caller can alter another's."""

import threading
import time

from cachetools import LRUCache

from .._io.router import Router
from .._io.runtime import Runtime
from .._reply import Reply


class LocalLevel:
    def __init__(self, max_entries: int, max_age_ms: int, refresh_ms: int) -> None:
        self._max_entries = max_entries
        self._max_age_ms = max_age_ms
        self._refresh_ms = refresh_ms
        self.reset()

    def reset(self) -> None:
        self._mutex = threading.Lock()
        self._entries: LRUCache[str, tuple[bytes | None, float]] = LRUCache(self._max_entries)
        # An invalidation that overtakes a reply removes its mark, and the reply is then not kept.
        self._marks: dict[str, object] = {}

    def get(self, key: str) -> tuple[bytes | None, float] | None:
        """The value and its end, if that is still to come."""
        with self._mutex:
            try:
                kept = self._entries[key]
            except KeyError:
                return None
        return kept if time.monotonic() < kept[1] else None

    async def fetch(self, io: Runtime, router: Router, keys: list[str]) -> dict[str, Reply]:
        """Gives the keys that are fresh, and not yet due for an early refresh."""
        # Invalidations name keys as text.
        keys = [key for key in keys if isinstance(key, str)]
        with self._mutex:
            marks = {key: self._marks.setdefault(key, object()) for key in keys}
        found, sent = {}, time.monotonic()
        try:
            nodes = [router.topology.node_of(key) for key in keys]
            asked = {
                key: node.send_tracked((b"CACHE.GET", key)) if node else None
                for key, node in zip(keys, nodes, strict=True)
            }
            for key, future in asked.items():
                if future is None:
                    continue
                await io.wait(future, 2 * router.timeout)
                if future.done() and not isinstance(future.result(), Exception):
                    reply = Reply.parse(future.result())
                    if self._keep(key, reply, marks[key], sent):
                        found[key] = reply
        finally:
            with self._mutex:
                for key, mark in marks.items():
                    if self._marks.get(key) is mark:
                        del self._marks[key]
        return found

    def _keep(self, key: str, reply: Reply, mark: object, sent: float) -> bool:
        # No message comes when a value turns stale, and one for an expiry can come late.
        ms = self._max_age_ms
        if reply.ms >= 0:
            ms = min(ms, reply.ms - (self._refresh_ms if reply.status == "hit" else 0))
        if ms <= 0 or not reply.is_fresh:
            return False
        with self._mutex:
            if self._marks.get(key) is mark:
                self._entries[key] = reply.value, sent + ms / 1000
        return True

    def forget(self, key: str | None) -> None:
        """None is every key."""
        with self._mutex:
            if key is None:
                self._entries = LRUCache(self._max_entries)
                self._marks.clear()
            else:
                self._entries.pop(key, None)
                self._marks.pop(key, None)
