"""The protected cache_page."""

import asyncio
import itertools
import threading
from types import ModuleType

import django
import pytest
from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_finished
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.test import RequestFactory, override_settings
from django.urls import path
from django.utils.cache import _generate_cache_header_key
from django.views.decorators import cache as stock
from django.views.decorators.vary import vary_on_headers

from cacheguard import Cache, Connections, current_load
from cacheguard.django import UnavailableMiddleware, cache_page
from deployment import LONG_MS
from helpers import no_query, refusal, take_lease
from local_server import wait_until


def call(view, method="get", **headers):
    return view(getattr(RequestFactory(), method)("/page", headers=headers))


def counting(respond=HttpResponse):
    numbers = itertools.count(1)
    return lambda request: respond(str(next(numbers)))


def unrendered(value):
    return TemplateResponse(None, engines["django"].from_string("{{ x }}"), {"x": value})


def test_pages_are_shared_with_the_stock_decorator(cache):
    theirs = stock.cache_page(60, cache="stock", key_prefix="a")(counting())
    assert call(theirs).content == call(cache_page(60, key_prefix="a")(no_query)).content
    response = call(cache_page(60)(counting()))
    assert response["Cache-Control"] == "max-age=60"
    assert call(stock.cache_page(60, cache="stock")(no_query)).content == response.content


def test_each_variant_is_cached_apart(cache):
    view = cache_page(60)(vary_on_headers("Team")(counting()))
    assert [call(view, Team=team).content for team in "abab"] == [b"1", b"2", b"1", b"2"]


def test_a_page_that_begins_to_vary_is_not_served_to_others(cache):
    call(cache_page(60)(vary_on_headers("Team")(counting())), Team="a")
    view = cache_page(60)(vary_on_headers("Team", "User")(counting()))
    assert [call(view, Team="b", User=user).content for user in "xyy"] == [b"1", b"2", b"2"]


def test_head_uses_gets_page_and_other_methods_none(cache, standalone):
    view = cache_page(60)(counting())
    methods = ["head", "head", "get", "get", "head", "post", "post"]
    assert [int(call(view, method).content) for method in methods] == [1, 1, 2, 2, 2, 3, 4]
    assert standalone.leases() == 0


@pytest.mark.parametrize(
    "respond",
    [
        lambda text: HttpResponse(text, status=404),
        lambda text: HttpResponse(text, headers={"Cache-Control": "private"}),
        lambda text: current_load().do_not_cache() or HttpResponse(text),
        StreamingHttpResponse,
    ],
)
def test_what_django_would_not_cache_is_not_cached(cache, standalone, respond):
    view = cache_page(60)(counting(respond))
    assert [call(view).getvalue() for _ in range(2)] == [b"1", b"2"]
    assert standalone.leases() == 0


@pytest.mark.parametrize("is_cold", [True, False])
def test_a_tag_ends_a_page_even_during_its_load(cache, is_cold):
    def respond(text):
        current_load().tag("goods")
        if text == "1":
            cache.invalidate(tags=["goods"])
        return HttpResponse(text)

    if not is_cold:
        call(cache_page(60)(vary_on_headers("Team")(counting())), Team="other")
    view = cache_page(60)(vary_on_headers("Team")(counting(respond)))
    assert [call(view).content for _ in range(3)] == [b"1", b"2", b"2"]
    cache.invalidate(tags=["goods"])
    assert call(view).content == b"3"


@pytest.mark.parametrize("end", ["view fails", "render fails", "never rendered"])
def test_no_lease_outlives_its_request(cache, standalone, end):
    def missing():
        raise Http404

    @cache_page(60)
    def view(request):
        if end == "view fails":
            missing()
        return unrendered(missing)

    if end == "never rendered":
        call(view)
    else:
        with pytest.raises(Http404):
            call(view).render()
    wait_until(lambda: standalone.leases() == 0, seconds=10)


@pytest.mark.parametrize("end", ["content is set", "request ends", "async request ends"])
def test_a_response_that_is_kept_but_not_rendered_gives_its_lease_back(configure, standalone, end):
    configure(CACHEGUARD={"lease_ms": LONG_MS})
    view = cache_page(60)(counting(unrendered))

    @cache_page(60)
    async def async_view(request):
        return unrendered("")

    async def handle():
        response = await call(async_view)
        await sync_to_async(request_finished.send)(None)
        return response

    response = asyncio.run(handle()) if "async" in end else call(view)
    if end == "content is set":
        response.content = "other"
        response.render()
    elif end == "request ends":
        request_finished.send(None)
    wait_until(lambda: standalone.leases() == 0, seconds=10)


@pytest.mark.skipif(django.VERSION < (5,), reason="it ignores a hang-up")
def test_a_client_that_hangs_up_under_asgi_leaves_no_lease(configure, standalone):
    configure(CACHEGUARD={"lease_ms": LONG_MS})
    begun, gone = threading.Event(), threading.Event()
    # Kept, as a REST framework's response is by its cycles until the collector runs.
    response = unrendered("")

    def view(request):
        begun.set()
        gone.wait(30)
        return response

    messages = [{"type": "http.request"}]

    async def receive():
        if messages:
            return messages.pop()
        await asyncio.to_thread(begun.wait, 30)
        return {"type": "http.disconnect"}

    class Handler(ASGIHandler):
        async def run_get_response(self, request):
            try:
                return await super().run_get_response(request)
            finally:
                gone.set()

    urls = ModuleType("urls")
    urls.urlpatterns = [path("", cache_page(60)(view))]
    with override_settings(ROOT_URLCONF=urls):
        asyncio.run(Handler()({"type": "http", "method": "GET", "path": "/"}, receive, no_query))
    assert begun.is_set()
    wait_until(lambda: standalone.leases() == 0, seconds=10)


def test_a_page_is_replaced_once_its_list_of_headers_is_gone(configure):
    cache = configure()
    view = cache_page(60)(counting())
    call(view)
    assert cache.delete(_generate_cache_header_key("", RequestFactory().get("/page")))
    assert [call(view).content for _ in range(2)] == [b"2", b"2"]


def test_a_view_can_keep_its_page_out_of_the_cache(configure):
    def respond(text):
        current_load().tag("goods")
        if text == "1":
            current_load().do_not_cache()
        return HttpResponse(text)

    configure(CACHEGUARD={"stale_ms": LONG_MS})
    view = cache_page(60)(counting(respond))
    assert [call(view).content for _ in range(3)] == [b"1", b"2", b"2"]


def test_layers_with_keys_of_their_own_each_keep_a_template_response(cache, standalone):
    inner = cache_page(60, key_prefix="inner")(counting(unrendered))
    assert call(cache_page(60)(inner)).render().content == b"1"
    assert call(inner).content == call(cache_page(60)(no_query)).content == b"1"
    assert standalone.leases() == 0


@pytest.mark.parametrize("kind", [HttpResponse, unrendered])
def test_a_tag_ends_a_page_under_two_layers(cache, kind):
    inner = cache_page(30)(counting(lambda text: current_load().tag("goods") or kind(text)))
    for expected in (b"1", b"2"):
        for _ in range(2):
            response = call(cache_page(60)(inner))
            if kind is unrendered:
                response.render()
            assert (response.content, response["Cache-Control"]) == (expected, "max-age=30")
        cache.invalidate(tags=["goods"])


def test_two_layers_and_other_back_ends_work(configure):
    for chosen in ({}, {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}):
        configure(**chosen)
        view = cache_page(60)(cache_page(60)(counting()))
        assert [call(view).content for _ in range(2)] == [b"1", b"1"]


def test_a_shed_request_is_told_when_to_retry(cache, server):
    server.send("CACHE.POLICY", "SET", ":1:", "RATE", 0)
    assert call(cache_page(60)(no_query)).status_code == 503
    server.send("CACHE.DENY", "ADD", "scraper")
    with Connections(server.url) as redis:
        plain = Cache(redis, ttl_ms=1_000, wait_ms=0, lease_ms=30_000)
        take_lease(redis, "k")
        errors = [refusal(plain, "k"), refusal(plain, "k", "scraper"), ValueError()]
    waited, denied, other = (
        UnavailableMiddleware(no_query).process_exception(None, error) for error in errors
    )
    assert (waited.status_code, denied.status_code, other) == (503, 429, None)
    assert int(waited["Retry-After"]) >= 1
