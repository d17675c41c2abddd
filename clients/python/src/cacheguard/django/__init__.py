"""Cache back ends for Django, and protected forms of its caching helpers."""

from typing import TYPE_CHECKING, Any

from . import _checks
from ._requests import task
from .backend import CacheguardCache, CacheguardMixin
from .commit import invalidate_on_commit
from .middleware import UnavailableMiddleware
from .pages import cache_page

if TYPE_CHECKING:
    from .redis_backend import CacheguardRedisCache as CacheguardRedisCache

__all__ = [
    "CacheguardCache",
    "CacheguardMixin",
    "UnavailableMiddleware",
    "cache_page",
    "invalidate_on_commit",
    "task",
]

_checks.register()


def __getattr__(name: str) -> Any:
    if name != "CacheguardRedisCache":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .redis_backend import CacheguardRedisCache

    return CacheguardRedisCache
