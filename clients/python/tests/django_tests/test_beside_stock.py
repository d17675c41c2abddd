"""Applications that customise their cache. Each test runs on Django's own back end and on ours."""

import asyncio
import itertools
import pickle
import sys
import threading
import time

import pytest
import redis
from asgiref.sync import async_to_sync
from django.core.cache import caches
from django.core.cache.backends.redis import RedisCacheClient
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import RequestFactory
from django.utils.functional import lazy

from cacheguard import current_load
from cacheguard.django import cache_page, invalidate_on_commit
from helpers import no_query
from local_server import running_server, wait_until


def tenant():
    """As django-tenants keeps it. An event loop has a connection of its own, without one."""
    return getattr(connection, "schema_name", "public")


@pytest.fixture
def become():
    yield lambda name: setattr(connection, "schema_name", name)
    del connection.schema_name


@pytest.fixture
def importable(monkeypatch):
    def publish(kind):
        monkeypatch.setattr(sys.modules[__name__], kind.__name__, kind, raising=False)
        return kind

    return publish


def scrambled(data, secret):
    return bytes(byte ^ secret for byte in data)


def stored(server):
    return b"".join(server.send("GET", key) for key in server.send("KEYS", "*"))


READS = {
    "get_or_set": lambda cache, row: cache.get_or_set("k", lambda: row),
    "aget_or_set": lambda cache, row: async_to_sync(cache.aget_or_set)("k", lambda: row),
    "aadd, aget": lambda cache, row: (
        async_to_sync(cache.aadd)("k", row),
        async_to_sync(cache.aget)("k"),
    )[1],
    "aset_many, aget_many": lambda cache, row: (
        async_to_sync(cache.aget_many)(["k"]) or async_to_sync(cache.aset_many)({"k": row}),
        async_to_sync(cache.aget_many)(["k"])["k"],
    )[1],
}
each_read = pytest.mark.parametrize("read", READS.values(), ids=READS)


@each_read
def test_a_key_function_sees_the_callers_tenant(side, server, become, read):
    cache = side.cache(KEY_FUNCTION=lambda key, *_: f"{tenant()}:{key}")
    for name in ("one", "two", "one"):
        become(name)
        assert read(cache, f"{name}'s") == f"{name}'s"
    assert sorted(server.send("KEYS", "*")) == [b"one:k", b"two:k"]


@each_read
def test_a_lazy_key_prefix_sees_the_callers_tenant(side, become, read):
    cache = side.cache(KEY_PREFIX=lazy(tenant, str)())
    for name in ("one", "two", "one"):
        become(name)
        assert read(cache, f"{name}'s") == f"{name}'s"


@each_read
def test_a_serializer_sees_the_callers_tenant(side, server, become, read):
    class PerTenant:
        def dumps(self, value):
            return scrambled(pickle.dumps(value), len(tenant()))

        def loads(self, data):
            return pickle.loads(scrambled(data, len(tenant())))

    cache = side.cache(OPTIONS={"serializer": PerTenant})
    become("one")
    assert [read(cache, row) for row in ("secret", "other")] == ["secret", "secret"]
    assert pickle.loads(scrambled(stored(server), len("one"))) == "secret"


def test_each_thread_has_a_serializer_of_its_own(side, threads):
    class NotThreadSafe:
        def __init__(self):
            self.owner = threading.get_ident()

        def dumps(self, value):
            assert self.owner == threading.get_ident()
            return value

    side.cache(OPTIONS={"serializer": NotThreadSafe}).set("k", b"v")
    threads.submit(lambda: caches["default"].set("k", b"v")).result()


@each_read
def test_a_subclass_that_encrypts_stores_no_clear_text(side, server, importable, read):
    @importable
    class Encrypting(side.backend):
        def set(self, key, value, *more, **named):
            super().set(key, scrambled(value, 1), *more, **named)

        def add(self, key, value, *more, **named):
            return super().add(key, scrambled(value, 1), *more, **named)

        def get(self, key, default=None, version=None):
            data = super().get(key, version=version)
            return default if data is None else scrambled(data, 1)

    cache = side.cache(Encrypting)
    assert read(cache, b"secret") == cache.get("k") == b"secret"
    assert b"secret" not in stored(server)


def test_a_subclass_that_encrypts_stores_no_clear_page(side, server, importable):
    @importable
    class Encrypting(side.backend):
        def set(self, key, value, *more, **named):
            super().set(key, scrambled(pickle.dumps(value), 1), *more, **named)

        def get(self, key, default=None, version=None):
            data = super().get(key, version=version)
            return default if data is None else pickle.loads(scrambled(data, 1))

    side.cache(Encrypting)
    for view in (lambda _: HttpResponse("secret"), no_query):
        assert side.cache_page(60)(view)(RequestFactory().get("/")).content == b"secret"
    assert b"secret" not in stored(server)


class PoolPerTenant(redis.ConnectionPool):
    def get_connection(self, *more, **named):
        opened = super().get_connection(*more, **named)
        opened.send_command("SELECT", len(tenant()))
        opened.read_response()
        return opened


class ClientPerTenant(RedisCacheClient):
    def get_client(self, key=None, *, write=False):
        return redis.Redis.from_url(f"{self._servers[0]}/{len(tenant())}")


@each_read
@pytest.mark.parametrize("chooser", ["pool", "client"])
def test_the_application_chooses_each_tenants_database(
    side, become, importable, caplog, chooser, read
):
    @importable
    class Routing(side.backend):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self._class = ClientPerTenant

    if chooser == "pool":
        cache = side.cache(OPTIONS={"pool_class": type(f"Pool{id(read)}", (PoolPerTenant,), {})})
    else:
        cache = side.cache(Routing)
    for name in ("a", "bb", "a"):
        become(name)
        assert read(cache, f"{name}'s") == f"{name}'s"
    assert caplog.text.count("cacheguard is off") == (chooser == "pool" and not side.is_stock)


def test_clear_finds_the_keys_that_a_subclass_makes(side, server, importable):
    @importable
    class OwnKeys(side.backend):
        def make_key(self, key, version=None):
            return f"own/{key}"

    cache = side.cache(OwnKeys)
    cache.set("k", 1)
    cache.clear()
    assert server.send("DBSIZE") == 0


def test_nothing_outlives_its_timeout(side, server):
    cache = side.cache()
    page = side.cache_page(1_000)(lambda _: HttpResponse("token"))
    for number in range(20):
        cache.get_or_set(f"sync{number}", lambda: "token", 1_000)
        asyncio.run(cache.aget_or_set(f"async{number}", lambda: "token", 1_000))
        page(RequestFactory().get(f"/{number}"))
    left = [server.send("PTTL", key) for key in server.send("KEYS", "*")]
    assert len(left) == 80
    assert 800_000 < min(left) <= max(left) <= 1_000_000
    assert side.is_stock or min(left) < 950_000


def test_a_tag_never_clears_a_cache(side, server):
    cache = side.cache()
    cache.set("session", 1)
    server.send("SET", "celery", "queue")
    with transaction.atomic():
        if side.is_stock:
            with pytest.raises(TypeError, match="stores no tags"):
                invalidate_on_commit("session", tags=["goods"])
        else:
            invalidate_on_commit(tags=["goods"])
    assert server.send("DBSIZE") == 2


def test_a_key_is_invalidated_for_the_tenant_that_asked(configure, server, become):
    cache = configure(KEY_FUNCTION=lambda key, *_: f"{tenant()}:{key}")
    with transaction.atomic():
        for name in ("one", "two"):
            become(name)
            cache.set("k", "old")
            invalidate_on_commit("k")
        become("three")
    assert server.send("DBSIZE") == 0


def test_a_counter_that_expires_during_its_incr_is_not_made_endless(configure, server, threads):
    """Django's own back end has this race, so it is no oracle here."""
    cache = configure()
    cache.set("count", 1)
    ends = time.time() + 0.3
    server.send("PEXPIREAT", ":1:count", int(ends * 1000))
    server.send("CLIENT", "PAUSE", 30_000, "WRITE")
    try:
        counting = threads.submit(cache.incr, "count")
        # To the server, a key lives through its last millisecond.
        wait_until(lambda: time.time() > ends + 0.002)
    finally:
        server.send("CLIENT", "UNPAUSE")
    assert isinstance(counting.exception(), ValueError | None)
    assert server.send("PTTL", ":1:count") != -1


def test_incr_is_exact_and_needs_no_right_to_run_scripts(side, server):
    server.send("ACL", "SETUSER", "plain", "reset", "on", ">p", "~*", "+@all", "-@scripting")
    for options in ({}, {"username": "plain", "password": "p"}):
        cache = side.cache(OPTIONS=options)
        cache.set("count", 2**62, 1_000)
        assert cache.incr("count") == 2**62 + 1
        assert 0 < server.send("TTL", ":1:count") <= 1_000
        with pytest.raises(ValueError, match="not found"):
            cache.incr("missing")


def test_a_loaders_own_ttl_is_not_rounded_up(configure, server):
    cache = configure()
    cache.get_or_set("k", lambda: current_load().set_ttl(100_001) or 1)
    assert 0 < server.send("PTTL", ":1:k") <= 100_001


def test_a_cache_that_is_left_stock_refuses_tags_and_heeds_a_veto(configure, server):
    cache = configure(OPTIONS={"pool_class": PoolPerTenant})
    assert cache.get_or_set("k", lambda: current_load().do_not_cache() or "own") == "own"
    view = cache_page(60)(lambda _: current_load().do_not_cache() or HttpResponse())
    view(RequestFactory().get("/"))
    assert server.client.info("keyspace") == {}
    for invalidate in (cache.invalidate, invalidate_on_commit):
        with pytest.raises(TypeError, match="stores no tags"):
            invalidate(tags=["goods"])
        cache.set("k", 1)
        invalidate("k")
        assert "k" not in cache


def test_incr_works_on_a_server_whose_scripts_are_turned_off(side):
    with running_server("--rename-command", "EVAL", "") as server:
        cache = side.cache(LOCATION=server.url)
        cache.set("count", 1)
        assert cache.incr("count") == 2


def test_a_key_that_changes_during_a_load_still_gives_its_row(side):
    turns = itertools.count()
    cache = side.cache(KEY_FUNCTION=lambda key, *_: f"{next(turns) // 2}:{key}")
    assert cache.get_or_set("k", lambda: "row", "60") == "row"


def test_aincr_counts_on_a_float(side):
    cache = side.cache()
    cache.set("k", 1.5)
    assert asyncio.run(cache.aincr("k")) == 2.5
