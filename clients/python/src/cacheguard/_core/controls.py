"""A loader's say in how its result is cached."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .checks import check_tag, check_whole

_MOST_TAGS = 1000


class LoadControl:
    """How a loader's result is cached."""

    def __init__(self) -> None:
        self._ttl_ms: int | None = None
        self._tags: set[str] = set()
        self._is_cacheable = True

    def set_ttl(self, ttl_ms: int) -> None:
        check_whole(1, ttl_ms=ttl_ms)
        self._ttl_ms = ttl_ms

    def tag(self, *tags: str) -> None:
        self._tags.update([check_tag(tag) for tag in tags])

    def do_not_cache(self) -> None:
        """The caller gets the result, and each waiter runs its own loader."""
        self._is_cacheable = False


class Controls:
    """What one loader has chosen, for all of its keys and for single ones."""

    def __init__(self) -> None:
        self.control = LoadControl()
        self.controls: dict[str, LoadControl] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        before = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(before)

    def inherit(self, tags: Iterable[str]) -> None:
        """A value that is made of cached parts must end when one of them does."""
        self.control._tags.update(tags)

    def tags_of(self, key: str) -> set[str]:
        return self.control._tags | self.controls.get(key, self.control)._tags

    def ttl_of(self, key: str) -> int | None:
        """None unless the loader has set one."""
        return self.controls.get(key, self.control)._ttl_ms or self.control._ttl_ms

    def is_cacheable(self, key: str) -> bool:
        own = self.controls.get(key, self.control)
        is_allowed = own._is_cacheable and self.control._is_cacheable
        return is_allowed and len(self.tags_of(key)) <= _MOST_TAGS


_CURRENT: ContextVar[Controls | None] = ContextVar("cacheguard controls", default=None)


def current_load(key: str | None = None) -> LoadControl:
    """The load whose loader is running. In a batch it stands for every key, unless one is named.

    Outside a loader it has no effect, so the same function can be called without the cache.
    """
    load = _CURRENT.get()
    if load is None:
        return LoadControl()
    return load.control if key is None else load.controls.setdefault(key, LoadControl())
