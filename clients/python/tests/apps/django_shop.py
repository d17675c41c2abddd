import os

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path

from apps import database
from cacheguard.django import cache_page

settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database.PATH}},
    CACHES={
        "default": {
            "BACKEND": "cacheguard.django.CacheguardCache",
            "LOCATION": os.environ["REDIS_URL"],
        }
    },
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"libraries": {"cache": "cacheguard.django.fragments"}},
        }
    ],
)


def price():
    with connection.cursor() as cursor:
        return database.find_price(cursor)


def rendering(text):
    def view(request):
        return TemplateResponse(request, engines["django"].from_string(text), {"price": price})

    return view


async def async_value(request):
    return HttpResponse(await cache.aget_or_set("async", sync_to_async(price)))


@cache_page(60)
async def async_page(request):
    return HttpResponse(await sync_to_async(price)())


urlpatterns = [
    path("pid", lambda _: HttpResponse(os.getpid())),
    path("value", lambda _: HttpResponse(cache.get_or_set("value", price))),
    path("page", cache_page(60)(lambda _: HttpResponse(price()))),
    path("template", cache_page(60)(rendering("{{ price }}"))),
    path("fragment", rendering("{% load cache %}{% cache 60 price %}{{ price }}{% endcache %}")),
    path("async-value", async_value),
    path("async-page", async_page),
]
wsgi, asgi = get_wsgi_application(), get_asgi_application()
