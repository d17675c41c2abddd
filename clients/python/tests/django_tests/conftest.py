import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import django
import pymysql
import pytest
from django.conf import settings
from django.core.cache import caches
from django.core.cache.backends.redis import RedisCache
from django.db import connections
from django.test import override_settings
from django.views.decorators.cache import cache_page as stock_cache_page
from django_redis.cache import RedisCache as DjangoRedisCache

from cacheguard.django import CacheguardCache, CacheguardRedisCache, cache_page
from local_database import running_database

pymysql.install_as_MySQLdb()
settings.configure(
    INSTALLED_APPS=["django.contrib.sessions"],
    SECRET_KEY="test",
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"libraries": {"cache": "cacheguard.django.fragments"}},
        }
    ],
)
django.setup()

ALIASES = itertools.count()


@pytest.fixture
def configure(server):
    """Gives the default cache. The alias "stock" is Django's own back end, on the same keys."""
    with ExitStack() as stack:

        def configure(**chosen):
            ours = {"BACKEND": "cacheguard.django.CacheguardCache", "LOCATION": server.url} | chosen
            stock = ours | {"BACKEND": "django.core.cache.backends.redis.RedisCache"}
            stack.enter_context(override_settings(CACHES={"default": ours, "stock": stock}))
            return caches["default"]

        yield configure


@dataclass
class Side:
    """What an application names in its settings and imports."""

    is_stock: bool
    backend: type
    cache_page: Any
    configure: Any

    def cache(self, subclass=None, **chosen):
        kind = subclass or self.backend
        return self.configure(BACKEND=f"{kind.__module__}.{kind.__name__}", **chosen)


@pytest.fixture(params=["stock", "cacheguard"])
def side(request, configure):
    """Runs a test twice: on Django's own cache, which shows that the test is sound, and on ours."""
    if request.param == "stock":
        return Side(True, RedisCache, stock_cache_page, configure)
    return Side(False, CacheguardCache, cache_page, configure)


@pytest.fixture(
    params=[RedisCache, CacheguardCache, DjangoRedisCache, CacheguardRedisCache],
    ids=["stock", "cacheguard", "django-redis", "cacheguard-redis"],
)
def any_side(request, configure):
    """As `side`, and on django-redis too."""
    is_stock = request.param in (RedisCache, DjangoRedisCache)
    return Side(is_stock, request.param, stock_cache_page if is_stock else cache_page, configure)


@pytest.fixture(scope="session")
def postgresql():
    with running_database("postgresql") as own:
        yield own


@pytest.fixture(scope="session")
def mysql():
    with running_database("mysql") as own:
        yield own


@pytest.fixture
def add_alias():
    with ExitStack() as stack:

        def add(own):
            alias = f"alias{next(ALIASES)}"
            connections.settings[alias] = connections.configure_settings({"default": own})[
                "default"
            ]
            stack.callback(connections.settings.pop, alias)
            if "pool" in own["OPTIONS"]:
                stack.callback(connections[alias].close_pool)
            stack.callback(connections[alias].close)
            return alias

        yield add


@pytest.fixture
def cache(configure):
    return configure()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as executor:
        yield executor
