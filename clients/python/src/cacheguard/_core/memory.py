"""What a process has learned of its keys."""

import re
import threading
from collections.abc import Callable

from cachetools import LRUCache

_MOST = 10_000
# A word with a digit, or a long one, is most likely an id or a hash.
_ID = re.compile(r"(?<![a-z\d])(?:[\da-f-]{36}|[a-z\d]{16,}|[a-z]*\d[a-z\d]*)", re.I | re.A)


def shape_of(key: str) -> str:
    return _ID.sub("#", key)


class KeyMemory:
    """A bounded set, in which keys with the same `name_of` are one."""

    def __init__(self, name_of: Callable[[str], str] = str) -> None:
        self._name_of = name_of
        self._mutex = threading.Lock()
        self._names: LRUCache[str, bool] = LRUCache(_MOST)

    def note(self, key: str, is_in: bool) -> None:
        with self._mutex:
            self._names[self._name_of(key)] = is_in

    def presume(self, key: str) -> None:
        """It is in, unless it has been noted otherwise."""
        with self._mutex:
            self._names.setdefault(self._name_of(key), True)

    def __contains__(self, key: str) -> bool:
        with self._mutex:
            return self._names.get(self._name_of(key), False)
