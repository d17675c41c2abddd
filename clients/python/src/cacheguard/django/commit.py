"""Invalidations that wait for the database's commit."""

from collections.abc import Iterable
from typing import Any

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.db import transaction

from .._core.checks import check_several, check_tag
from .backend import CacheguardCache, check_keys


def invalidate_on_commit(
    *keys: Any,
    tags: Iterable[str] = (),
    cache: str = DEFAULT_CACHE_ALIAS,
    version: int | None = None,
    using: str | None = None,
) -> None:
    """Invalidates the keys and tags when the transaction commits, or now if there is none.

    Any sooner, and another request could cache the old row again. `using` names the database.
    Under another back end, as in tests, the keys are deleted, and a tag clears the whole cache.
    """
    check_several("tags", tags)
    check_keys(keys)
    checked, backend = [check_tag(tag) for tag in tags], caches[cache]

    def invalidate() -> None:
        if isinstance(backend, CacheguardCache):
            backend.invalidate(*keys, tags=checked, version=version)
        elif checked:
            backend.clear()
        else:
            backend.delete_many(keys, version=version)

    transaction.on_commit(invalidate, using=using)
