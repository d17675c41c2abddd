"""Follows Django's requests and Celery's tasks."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from asgiref.sync import SyncToAsync
from django.core.signals import request_finished, request_started
from django.dispatch import receiver

from .._core.scope import RequestScope
from . import _transactions

# Under ASGI a receiver's context is not the view's, but both see the request's own thread context.
_OF_CONTEXT: ContextVar[RequestScope | None] = ContextVar("cacheguard scope", default=None)
_thread = threading.local()


def _asgi_request() -> Any:
    return SyncToAsync.thread_sensitive_context.get(None)


def _known() -> RequestScope | None:
    request = _asgi_request()
    return getattr(request, "cacheguard", None) if request else _OF_CONTEXT.get()


def _begin(scope: RequestScope) -> RequestScope:
    if request := _asgi_request():
        request.cacheguard = scope
    else:
        _OF_CONTEXT.set(scope)
    return scope


def callers(module: str, function: str) -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == function and frame.f_globals.get("__name__") == module:
            yield frame


def _under_way() -> RequestScope | None:
    """Django imports a back end at its first use, when a request's signal has been sent."""
    if _asgi_request() is None:
        if vars(_thread).get("is_examined"):
            return None
        _thread.is_examined = True
        if any(callers("celery.app.trace", "trace_task")):
            return _begin_task()
        if not any(callers("django.core.handlers.base", "get_response")):
            return None
    return _begin(RequestScope(started=_transactions.first_connected()))


def current() -> RequestScope | None:
    scope = _known() or _under_way()
    return None if scope is None or scope.has_ended else scope


@receiver(request_started)
def _begin_request(**_: Any) -> None:
    _end()
    _begin(RequestScope())


@receiver(request_finished)
def _end(**_: Any) -> None:
    if scope := _known():
        scope.end()


def _begin_task() -> RequestScope:
    # It may run for hours, and nothing is known of so old an age.
    return _begin(RequestScope(has_age=False))


@contextmanager
def task() -> Iterator[None]:
    """Protects the hand-written `get` and `set` of one job, as in a command or a thread."""
    own = None if current() else _begin_task()
    try:
        yield
    finally:
        if own:
            own.end()


def _on_task(signal: Any, task: Any, **_: Any) -> None:
    """An eager task is part of its caller's work."""
    if not task.request.is_eager:
        _end()
        if signal.name == "task_prerun":
            _begin_task()


# A worker has imported it before anything of Django's.
if celery_signals := sys.modules.get("celery.signals"):
    celery_signals.task_prerun.connect(_on_task)
    celery_signals.task_postrun.connect(_on_task)
