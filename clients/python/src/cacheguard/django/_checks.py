"""A system check that says which caches are protected, and why the others aren't."""

from typing import Any

from django.conf import settings
from django.core import checks
from django.core.cache import caches

from ._requests import callers
from ._server import UNREACHED
from .backend import CacheguardMixin


def _reason(backend: CacheguardMixin) -> str | None:
    try:
        servers = backend._primaries()
    except Exception as error:
        return f"its client can't be made: {error}"
    unknown = "its client is not redis-py's for a single server"
    return next(filter(None, (it.reason() if it else unknown for it in servers)), None)


def _finding(alias: str) -> checks.CheckMessage:
    backend, subject = caches[alias], f"The cache {alias!r}"
    if not isinstance(backend, CacheguardMixin):
        text = f"{subject} is not protected, since its BACKEND is not cacheguard's."
        return checks.Info(text, id="cacheguard.I002")
    reason = _reason(backend)
    if reason is None:
        return checks.Info(f"{subject} is protected.", id="cacheguard.I001")
    if reason is UNREACHED:
        return checks.Info(f"{subject} can't be checked, since {reason}.", id="cacheguard.I003")
    return checks.Warning(f"{subject} is not protected, since {reason}.", id="cacheguard.W001")


def check_caches(**_: Any) -> list[checks.CheckMessage]:
    return [_finding(alias) for alias in settings.CACHES]


def register() -> None:
    checks.register(check_caches, checks.Tags.caches)
    # It is Django's own check of the caches that imports a back end, when the list has been made.
    for frame in callers("django.core.checks.registry", "run_checks"):
        frame.f_locals["checks"].append(check_caches)
