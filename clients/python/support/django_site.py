"""A site on a real database, with `ATOMIC_REQUESTS`. It knows of cacheguard only by its BACKEND."""

import json
import os
from typing import Any

import pymysql
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

pymysql.install_as_MySQLdb()
settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    LOGGING={
        "version": 1,
        "handlers": {"errors": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["errors"]},
        "disable_existing_loggers": False,
    },
    DATABASES={"default": json.loads(os.environ["DATABASE"]) | {"ATOMIC_REQUESTS": True}},
    CACHES={"default": {"BACKEND": os.environ["BACKEND"], "LOCATION": os.environ["REDIS_URL"]}},
)
HOUR = 3600


def run(sql: str, *params: Any) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchone()[0] if cursor.description else None


def read(request: object, style: str, number: int) -> HttpResponse:
    """It answers with the row, and whether it has queried."""
    key, queries = f"{style}:{number}", []

    def query() -> Any:
        queries.append(1)
        sleep = "pg_sleep" if connection.vendor == "postgresql" else "sleep"
        version = run("SELECT version FROM goods WHERE id = %s", number)
        run(f"SELECT {sleep}(0.01)")
        return version

    if style == "get_or_set":
        row = cache.get_or_set(key, query, HOUR)
    elif (row := cache.get(key)) is None:
        cache.set(key, row := query(), HOUR)
    return HttpResponse(f"{row} {len(queries)}")


def write(request: object, style: str, number: int) -> HttpResponse:
    run("UPDATE goods SET version = version + 1 WHERE id = %s", number)
    cache.delete(f"{style}:{number}")
    return HttpResponse()


def reset(request: object, rows: int) -> HttpResponse:
    run("CREATE TABLE IF NOT EXISTS goods (id integer PRIMARY KEY, version integer)")
    run("DELETE FROM goods")
    for number in range(rows):
        run("INSERT INTO goods VALUES (%s, 0)", number)
    return HttpResponse()


def stored(request: object, number: int) -> HttpResponse:
    return HttpResponse(run("SELECT version FROM goods WHERE id = %s", number))


urlpatterns = [
    path("read/<style>/<int:number>", read),
    path("write/<style>/<int:number>", write),
    path("reset/<int:rows>", reset),
    path("stored/<int:number>", stored),
]
wsgi, asgi = get_wsgi_application(), get_asgi_application()
