"""Pages that belong to one visitor, behind the middleware that a site has."""

import threading
from operator import attrgetter
from types import ModuleType, SimpleNamespace

import pytest
from django.contrib import messages
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.template import engines
from django.template.response import TemplateResponse
from django.test import Client, RequestFactory, override_settings
from django.urls import path
from django.views.decorators.vary import vary_on_cookie

from local_server import wait_until


def log_in(get_response):
    """Like LoginRequiredMiddleware, it has read the session before the view runs."""

    def middleware(request):
        request.user = request.session.get("name")
        if "notice" in request.headers:
            messages.info(request, request.user)
        return get_response(request)

    return middleware


@pytest.fixture
def serve(side):
    urls = ModuleType("urls")
    with override_settings(
        ROOT_URLCONF=urls,
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            f"{__name__}.log_in",
        ],
    ):
        side.cache()
        yield lambda view: setattr(urls, "urlpatterns", [path("", side.cache_page(60)(view))])


def visitor(name):
    session, client = SessionStore(), Client(headers={"notice": "yes"} if name else {})
    session["name"] = name
    session.save()
    client.cookies["sessionid"] = session.session_key
    return client


def template(request, text):
    page = engines["django"].from_string(text)
    return TemplateResponse(request, page, {"request": request})


def with_cookie(request):
    response = HttpResponse(request.COOKIES["sessionid"])
    response.set_cookie("visitor", request.COOKIES["sessionid"])
    return response


PERSONAL = {
    "session": lambda request: HttpResponse(request.session["name"]),
    "session's key": lambda request: HttpResponse(request.session.session_key),
    "user": lambda request: HttpResponse(str(request.user)),
    "token": lambda request: HttpResponse(get_token(request)),
    "messages": lambda request: HttpResponse(str(*messages.get_messages(request))),
    "cookie": with_cookie,
    "session in a template": lambda request: template(request, "{{ request.session.name }}"),
    "user in a template": lambda request: template(request, "{{ request.user }}"),
    "token in a template": lambda request: template(request, "{% csrf_token %}"),
}


@pytest.mark.parametrize("respond", PERSONAL.values(), ids=PERSONAL)
def test_two_visitors_at_once_each_get_their_own(side, serve, standalone, threads, respond):
    begun = []

    def view(request):
        begun.append(threading.current_thread())
        wait_until(lambda: len(begun) > 1 or standalone.stat("waiters"))
        return respond(request)

    serve(view)
    one, other = threads.map(lambda name: visitor(name).get("/"), ["ann", "bob"])
    assert (one.status_code, other.status_code) == (200, 200)
    assert one.content != other.content
    assert "Cookie" in one["Vary"]
    # Django's own stores it, and gives it to whoever comes next.
    assert (visitor("eve").get("/").content in (one.content, other.content)) is side.is_stock


def test_a_page_that_varies_on_cookies_is_kept_for_its_visitor(serve):
    runs = []
    serve(vary_on_cookie(lambda request: runs.append(1) or PERSONAL["session"](request)))
    cookies = [visitor(name).cookies.output(header="", sep=";") for name in ("ann", "bob")]
    pages = [Client().get("/", headers={"Cookie": each}).content for each in cookies * 2]
    assert (pages, len(runs)) == ([b"ann", b"bob"] * 2, 2)


def test_new_visitors_never_share_a_token_though_their_cookies_are_alike(side, serve):
    serve(vary_on_cookie(PERSONAL["token"]))
    assert (Client().get("/").content == Client().get("/").content) is side.is_stock


def test_a_public_page_is_shared_though_a_middleware_reads_the_session(serve):
    runs = []
    serve(lambda request: runs.append(list(messages.get_messages(request))) or HttpResponse())
    responses = [Client().get("/"), visitor("").get("/")]
    assert (len(runs), [each["Vary"] for each in responses]) == (1, ["Cookie"] * 2)


class ApiRequest:
    """As Django REST framework's: it logs the caller in by a header, and tells Django's request."""

    def __init__(self, request):
        self._request = request
        self._user = request.user = SimpleNamespace(
            name=request.headers.get("Key"), is_authenticated="Key" in request.headers
        )

    def __getattr__(self, name):
        return getattr(self._request, name)

    @property
    def user(self):
        return self._user

    @property
    def auth(self):
        return self._request.headers.get("Key")


def api(view):
    return lambda request: view(ApiRequest(request))


LAYERS = {
    "around the API": lambda cached, view: cached(api(view)),
    "within the API": lambda cached, view: api(cached(view)),
    "varying on cookies": lambda cached, view: api(cached(vary_on_cookie(view))),
}


@pytest.mark.parametrize("layers", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("name_of", [attrgetter("user.name"), attrgetter("auth")], ids=repr)
def test_two_callers_of_an_api_each_get_their_own(side, standalone, threads, layers, name_of):
    begun = []

    def view(request):
        begun.append(request)
        wait_until(lambda: len(begun) > 1 or standalone.stat("waiters"))
        return HttpResponse(name_of(request))

    side.cache()
    served = layers(side.cache_page(60), view)

    def ask(name):
        return served(RequestFactory().get("/", headers={"Key": name})).content

    assert list(threads.map(ask, ["ann", "bob"])) == [b"ann", b"bob"]
    assert (ask("eve") == b"eve") is not side.is_stock


@pytest.mark.parametrize("layers", LAYERS.values(), ids=LAYERS)
def test_a_public_page_of_an_api_is_shared(side, layers):
    side.cache()
    runs = []
    served = layers(side.cache_page(60), lambda request: runs.append(1) or HttpResponse())
    for _ in range(2):
        served(RequestFactory().get("/"))
    assert len(runs) == 1
