"""A cache back end for Django, and protected forms of its caching helpers."""

from .backend import CacheguardCache
from .commit import invalidate_on_commit
from .middleware import UnavailableMiddleware
from .pages import cache_page

__all__ = ["CacheguardCache", "UnavailableMiddleware", "cache_page", "invalidate_on_commit"]
