"""A process that imports its cache back end only when a request or task first uses it."""

import asyncio
import io
import sys
from wsgiref.util import setup_testing_defaults

import django
import redis
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path

HOW, URL = sys.argv[1:]
OURS = {"BACKEND": "cacheguard.django.CacheguardCache", "LOCATION": URL}
settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    CACHES={
        "default": OURS,
        "memory": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
        "text": OURS | {"OPTIONS": {"decode_responses": True}},
    },
)
other = redis.Redis.from_url(URL)


def work(*_):
    with transaction.atomic():
        connection.cursor().execute("CREATE TABLE item (name)")
        cache.get_or_set("undone", lambda: connection.cursor().execute("SELECT 1").fetchone())
        transaction.set_rollback(True)
    cache.get("old")
    other.delete(":1:old")
    cache.set("old", "row")
    is_right = other.pttl(":1:old") <= 100 and not other.exists(":1:undone")
    print("protected" if is_right else "unprotected")
    other.delete(":1:old")
    return HttpResponse()


urlpatterns = [path("", work)]


def wsgi():
    environment = {"wsgi.input": io.BytesIO()}
    setup_testing_defaults(environment)
    get_wsgi_application()(environment, lambda *_: None).close()


async def asgi():
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request"})
    scope = {"type": "http", "method": "GET", "path": "/", "headers": [(b"host", b"shop")]}
    await get_asgi_application()(scope, messages.get, asyncio.Queue().put)


def tasks():
    from celery import Celery
    from celery.contrib.testing.worker import start_worker

    app = Celery(broker="memory://", backend="cache+memory://")
    app.conf.broker_transport_options = {"polling_interval": 0.01}

    @app.task
    def task():
        work()

    with start_worker(app, perform_ping_check=False):
        for _ in range(2):
            task.delay().get(timeout=60, interval=0.01)


django.setup()
if HOW == "check":
    call_command("check", stderr=sys.stdout)
elif HOW == "celery":
    tasks()
else:
    for _ in range(2):
        wsgi() if HOW == "wsgi" else asyncio.run(asgi())
