from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import django
import pytest
from django.conf import settings
from django.core.cache import caches
from django.test import override_settings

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


@pytest.fixture
def cache(configure):
    return configure()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as executor:
        yield executor
