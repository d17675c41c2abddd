"""Invalidations that wait for the database's commit."""

from collections.abc import Iterable
from typing import Any

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.db import transaction

from ._invalidation import invalidation


def invalidate_on_commit(
    *keys: Any,
    tags: Iterable[str] = (),
    cache: str = DEFAULT_CACHE_ALIAS,
    version: int | None = None,
    using: str | None = None,
) -> None:
    """Invalidates the keys and tags when the transaction commits, or now if there is none.

    Any sooner, and another request could cache the old row again. `using` names the database.
    Under another back end the keys are deleted, and a tag is an error.
    """
    transaction.on_commit(invalidation(caches[cache], keys, tags, version), using=using)
