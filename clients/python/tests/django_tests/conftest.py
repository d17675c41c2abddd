from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import django
import pytest
from django.conf import settings
from django.core.cache import caches
from django.core.cache.backends.redis import RedisCache
from django.test import override_settings
from django.views.decorators.cache import cache_page as stock_cache_page

from cacheguard.django import CacheguardCache, cache_page

settings.configure(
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


@pytest.fixture
def cache(configure):
    return configure()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as executor:
        yield executor
