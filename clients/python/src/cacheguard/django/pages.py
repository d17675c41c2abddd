"""A `cache_page` that runs the view once for each missing page.

Django's middleware still decides the keys, and what may be cached. It keeps two values for a URL:
the list of the headers that the page varies on, and under a key made from those, the page. Here it
runs against a stand-in for its cache, and what it asks for is then done under leases.
"""

import copy
import functools
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.signals import request_finished
from django.dispatch import receiver
from django.http import HttpRequest
from django.middleware.cache import CacheMiddleware
from django.views.decorators import cache as stock
from redis import exceptions

from .._core.cache import NOTHING
from .._core.controls import Controls
from .._core.query import Query
from .._core.writes import letters_to
from .._io.runtime import ANY_LOOP, BLOCKING, Runtime, drive
from ..errors import SelfRead, Unavailable
from ._entry import Entry
from ._intents import Filling, Place, within
from ._visitor import Visitor
from .backend import CacheguardMixin
from .middleware import refusal_response

View = TypeVar("View", bound=Callable[..., Any])

# The queries of a request's responses that are yet to be rendered. A sync view's are kept by its
# thread, since ASGI drops its context if the client hangs up, but ends the request on that thread.
_OF_TASK: ContextVar[tuple[Query, ...]] = ContextVar("cacheguard pages", default=())
_of_thread = threading.local()


def cache_page(
    timeout: float | None, *, cache: str | None = None, key_prefix: str | None = None
) -> Callable[[View], View]:
    """Takes the arguments of Django's own, and shares its pages. A shed request gets 503."""

    def decorate(view: View) -> View:
        unprotected = stock.cache_page(timeout, cache=cache, key_prefix=key_prefix)(_heeded(view))
        middleware = _Middleware(
            view, page_timeout=timeout, cache_alias=cache, key_prefix=key_prefix
        )

        async def serve(io: Runtime, request: HttpRequest, args: Any, kwargs: Any) -> Any:
            backend = caches[cache or DEFAULT_CACHE_ALIAS]
            if isinstance(backend, CacheguardMixin):
                page = _Page(backend, middleware, request)
                response = await page.serve(io, lambda: view(request, *args, **kwargs))
                if response is not NOTHING:
                    return response
            return await io.call(lambda: unprotected(request, *args, **kwargs))

        return _in_place_of(view, serve)

    return decorate


def _in_place_of(view: View, serve: Callable[..., Coroutine[Any, Any, Any]]) -> View:
    def sync_view(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return drive(serve(BLOCKING, request, args, kwargs))

    async def async_view(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return await serve(ANY_LOOP, request, args, kwargs)

    return cast(View, functools.wraps(view)(async_view if iscoroutinefunction(view) else sync_view))


def _heeded(view: View) -> View:
    """Tells Django's own decorator when the view calls `do_not_cache`."""

    async def serve(io: Runtime, request: Any, args: Any, kwargs: Any) -> Any:
        controls = Controls()
        with controls.running():
            response = await io.call(lambda: view(request, *args, **kwargs))
        if not controls.is_cacheable(""):
            request._cache_update_cache = False
        return response

    return _in_place_of(view, serve)


class _Needs(Exception):
    """The middleware has asked for a key that isn't read yet."""


class _Unprotected(Exception):
    """A read has missed without a command that cacheguard could see."""


class _StandIn:
    def __init__(self) -> None:
        self.read: dict[str, Any] = {}
        self.written: list[tuple[str, Any, float]] = []

    def get(self, key: str) -> Any:
        if key not in self.read:
            raise _Needs(key)
        return self.read[key]

    def set(self, key: str, value: Any, timeout: float) -> None:
        self.written.append((key, value, timeout))


class _Middleware(CacheMiddleware):
    cache: Any = None


@functools.cache
def _watched(kind: Any) -> type:
    """A subclass for one call of `render`. A wrapper on the object would keep the object alive."""

    def render(response: Any) -> Any:
        # Each layer of `cache_page` adds a subclass and a query, and the last is called first.
        response.__class__, (query, visitor) = kind, response.cacheguard_queries.pop()
        if not response.cacheguard_queries:
            del response.cacheguard_queries
        try:
            with query.running(), visitor.watched():
                return response.render()
        except BaseException as error:
            drive(query.fail(BLOCKING, error))
            raise
        finally:
            # If its content was set meanwhile, no callback has run.
            query.cancel()

    return type(kind.__name__, (kind,), {"render": render})


def _note_unrendered(io: Runtime, query: Query) -> None:
    earlier = _OF_TASK.get() if io is ANY_LOOP else getattr(_of_thread, "queries", ())
    queries = (*(each for each in earlier if not each.has_ended), query)
    if io is ANY_LOOP:
        _OF_TASK.set(queries)
    else:
        _of_thread.queries = queries


@receiver(request_finished)
def _give_up_unrendered(**_: Any) -> None:
    """A middleware may answer with another response, and never render the view's."""
    for query in (*_OF_TASK.get(), *vars(_of_thread).pop("queries", ())):
        query.cancel()


class _Page:
    """Like Django's own, it makes keys and bytes on the view's thread, even on an event loop."""

    #: The one whose lease it has.
    _entry: Entry

    def __init__(self, backend: CacheguardMixin, middleware: Any, request: HttpRequest) -> None:
        self._backend = backend
        self._visitor = Visitor(request)
        self._request = request
        self._middleware = copy.copy(middleware)
        self._cache = self._middleware.cache = _StandIn()

    async def serve(self, io: Runtime, view: Callable[[], Any]) -> Any:
        """NOTHING if it is left to Django's own decorator."""
        try:
            cached, query = await self._look_up(io)
        except Unavailable as refusal:
            return refusal_response(refusal)
        except _Unprotected:
            return NOTHING
        except SelfRead:
            return self._with_headers(await io.call(view))
        if query is None:
            return cached if cached is not None else await io.call(view)
        try:
            with query.running(), self._visitor.watched():
                response = await io.call(view)
            if callable(getattr(response, "render", None)) and not response.is_rendered:
                self._finish_after_render(query, response)
                _note_unrendered(io, query)
                return response
        except BaseException as error:
            await query.fail(io, error)
            raise
        return await self._finish(io, query, response)

    def _with_headers(self, response: Any) -> Any:
        """An outer `cache_page` is loading this very page, and a write would void its lease."""
        patch = functools.partial(self._middleware.process_response, self._request)
        if not callable(getattr(response, "render", None)):
            return patch(response)
        response.add_post_render_callback(patch)
        return response

    async def _look_up(self, io: Runtime) -> tuple[Any, Query | None]:
        query, read = None, self._cache.read
        while True:
            try:
                return self._middleware.process_request(self._request), query
            except _Needs as need:
                name = need.args[0]
            get = functools.partial(self._backend.get, name, NOTHING)
            entry = Entry(io, get, self._backend._reads_one_key)
            value, is_final = await entry.peek()
            if is_final and value is NOTHING:
                raise _Unprotected
            # HEAD is served from GET's page if there is one, but doesn't make it.
            if not is_final and not (self._request.method == "HEAD" and len(read) == 1):
                value, query = await self._lease(entry)
            read[name] = None if value is NOTHING else value

    async def _lease(self, entry: Entry) -> tuple[Any, Query | None]:
        """The value, or else the duty to load it."""
        try:
            value, lookup = await entry.look_up()
        except exceptions.RedisError as error:
            entry.server.note_failure(error)
            raise _Unprotected from error
        if lookup.load is None:
            return value, None
        self._entry = entry
        with entry.work.entered():
            return NOTHING, entry.server.core.query([lookup.load], None)

    def _finish_after_render(self, query: Query, response: Any) -> None:
        """A template runs its queries only when the handler renders it, and may fail then."""
        response.__class__ = _watched(response.__class__)
        vars(response).setdefault("cacheguard_queries", []).append((query, self._visitor))
        response.add_post_render_callback(lambda done: drive(self._finish(BLOCKING, query, done)))
        # For a view that is called outside a request, or on a thread of its own.
        weakref.finalize(response, query.cancel)

    async def _finish(self, io: Runtime, query: Query, response: Any) -> Any:
        try:
            response = self._middleware.process_response(self._request, response)
            if self._visitor.shows_in(response) or not await self._write(io, query):
                query.control.do_not_cache()
                await query.store(io, {})
        except BaseException as error:
            await query.fail(io, error)
            raise
        return response

    async def _final(self, io: Runtime, *write: Any) -> tuple[Place, bytes, int | None] | None:
        """What the back end would send for one of the middleware's writes."""
        filling = Filling(lambda _: True)
        await within(io, filling, lambda: self._backend.set(*write))
        return next(((place, *rest) for place, rest in reversed(filling.taken.items())), None)

    async def _write(self, io: Runtime, query: Query) -> bool:
        """False if nothing is to be stored under the lease."""
        leased, written = (self._entry.server, self._entry.key), self._cache.written
        if not (written and query.is_cacheable(leased[1]) and self._backend._keeps(written[0][2])):
            return False
        headers, page = [await self._final(io, *write) for write in written]
        if headers is None or page is None or page[2] is None:
            return False
        ttl_ms = min(page[2], query.ttl_of(leased[1]) or page[2])
        query.control.set_ttl(ttl_ms)
        if leased == headers[0]:
            await self._write_both(io, query, {leased[1]: headers[1]}, page[0], page[1], ttl_ms)
            return True
        if leased == page[0]:
            await query.store(io, {leased[1]: page[1]})
        # The list must outlast the page. If it has changed, the next request stores the page.
        with suppress(exceptions.RedisError):
            self._backend.set(*written[0])
        return leased == page[0]

    async def _write_both(
        self,
        io: Runtime,
        query: Query,
        rows: dict[str, Any],
        place: Place,
        page: bytes,
        ttl_ms: int,
    ) -> None:
        """The page's key was unknown until now, so the list's lease has stood guard for it.

        It is leased before the list is filled, which wakes the waiters. The list carries the page's
        tags, so if one of those was invalidated meanwhile, its fill is refused.
        """
        load, core, key = None, place[0].core, place[1]
        # As part of the list's load, it needs no permit of its own.
        with suppress(Unavailable, exceptions.RedisError), query.running():
            load = (await core.look_up(io, key, None, waits=False)).load
            if load is None:
                # An older page has outlasted its list, which may have been deleted to end it.
                await core.client.post(io, letters_to([key], ()))
                load = (await core.look_up(io, key, None, waits=False)).load
        if load is None:
            await query.store(io, rows)
            return
        with self._entry.work.entered():
            page_query = core.query([load], ttl_ms)
        # The list's fill has the age. This one's would reach back over that invalidation.
        page_query.has_read = False
        try:
            page_query.control.tag(*query.tags_of(*rows))
            if (await query.store(io, rows))[1]:
                await page_query.store(io, {key: page})
            else:
                await page_query.give_up(io)
        finally:
            page_query.cancel()
