"""django-redis's options and methods, beside django-redis itself."""

import signal
from contextlib import ExitStack

import pytest
import redis
from django.core.cache import caches
from django.db import transaction
from django_redis import get_redis_connection
from django_redis.cache import RedisCache
from django_redis.pool import ConnectionFactory

from cacheguard import current_load
from cacheguard.django import CacheguardMixin, CacheguardRedisCache
from helpers import no_query
from local_server import running_server, wait_until
from work import HOUR, by_hand, declared, lasts, request

OURS = "cacheguard.django.CacheguardRedisCache"
OPTIONS = [
    {},
    {"COMPRESSOR": "django_redis.compressors.zlib.ZlibCompressor"},
    {"SERIALIZER": "django_redis.serializers.json.JSONSerializer"},
    {"CLIENT_CLASS": "django_redis.client.HerdClient"},
    {"CLIENT_CLASS": "django_redis.client.ShardClient"},
    {"CONNECTION_POOL_CLASS": "redis.BlockingConnectionPool", "SOCKET_TIMEOUT": 20},
]


@pytest.fixture(autouse=True)
def own_pools(monkeypatch):
    """django-redis keeps a process's pools by their URLs alone."""
    monkeypatch.setattr(ConnectionFactory, "_pools", {})


def deleting(cache, key):
    return lambda: cache.delete(key) or "old"


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_option_is_protected_and_stores_what_django_redis_reads(configure, server, options):
    urls = [f"{server.url}/{db}" for db in range(2 if "Shard" in str(options) else 1)]
    ours = configure(BACKEND=OURS, LOCATION=urls, OPTIONS=options)
    stock, row = RedisCache(urls, {"OPTIONS": options}), ["x" * 1000]
    for key in "abcdef":
        stock.set(key, row)
        assert ours.get_or_set(key, no_query) == row
        ours.invalidate(key)
        assert ours.get_or_set(key, deleting(ours, key)) == "old"
        assert ours.get_or_set(key, lambda: current_load().tag("t") or row) == stock.get(key) == row
    ours.invalidate(tags=["t"])
    assert not any(stock.get(key) for key in "abcdef")


def test_its_password_is_used(configure):
    with running_server() as server:
        server.send("CONFIG", "SET", "requirepass", "secret")
        cache = configure(BACKEND=OURS, LOCATION=server.url, OPTIONS={"PASSWORD": "secret"})
        cache.get_or_set("k", deleting(cache, "k"))
        assert "k" not in cache


@pytest.mark.parametrize("kind", [RedisCache, CacheguardRedisCache])
def test_its_own_methods_work_on_loaded_values_and_in_transactions(configure, kind):
    configure(BACKEND=f"{kind.__module__}.{kind.__name__}")

    def step():
        cache = caches["default"]
        cache.get_or_set("row", lambda: current_load().tag("t") or 1, 100)
        assert 80 < cache.ttl("row") <= 100
        assert (cache.persist("row"), cache.ttl("row"), cache.incr("row")) == (True, None, 2)
        assert (cache.set("row", 3, nx=True), cache.set("none", 3, xx=True)) == (False, False)
        raw = get_redis_connection()
        raw.sadd(":1:set", "old")
        with transaction.atomic(), cache.lock("lock", timeout=HOUR):
            assert cache.delete_many(["set"]) == raw.sadd(":1:set", "new") == 1
            assert cache.delete_pattern("r*") == 1
            assert sorted(cache.keys("*")) == ["lock", "set"]
        assert (cache.keys("*"), raw.scard(":1:set")) == (["set"], 1)
        assert isinstance(raw, redis.Redis)
        assert raw.client().ping()
        assert raw.pipeline().set("raw", 1).get("raw").execute() == [True, b"1"]

    request(step)


@pytest.mark.parametrize("read", [declared, by_hand])
def test_a_load_cannot_undo_a_delete_by_pattern(configure, server, read):
    configure(BACKEND=OURS)

    def query():
        request(lambda: caches["default"].delete_pattern("goods*"))
        return "old"

    request(lambda: read("goods", query))
    assert not lasts(server, "goods")


@pytest.mark.parametrize("kind", [RedisCache, CacheguardRedisCache])
@pytest.mark.parametrize("ignores", [True, False])
def test_an_outage_is_ignored_if_the_settings_say_so(configure, proxy, kind, ignores):
    backend, options = f"{kind.__module__}.{kind.__name__}", {"IGNORE_EXCEPTIONS": ignores}
    cache = configure(BACKEND=backend, LOCATION=proxy.url, OPTIONS=options)
    cache.set("k", "old")
    proxy.go_down()
    for call, result in [
        (lambda: cache.get("k"), None),
        (lambda: cache.get_or_set("k", lambda: "row"), "row"),
        (lambda: cache.get_many(["k"]), {}),
        (lambda: cache.set("k", 1), None),
        (lambda: cache.delete("k"), None),
    ]:
        with ExitStack() as stack:
            stack.enter_context(transaction.atomic())
            if not ignores:
                stack.enter_context(pytest.raises(redis.ConnectionError))
            assert call() == result


@pytest.fixture
def own_server():
    with running_server() as server:
        yield server


def test_a_silent_server_is_ignored_within_a_load_too(configure, own_server):
    options = {"IGNORE_EXCEPTIONS": True, "SOCKET_TIMEOUT": 0.5}
    cache = configure(BACKEND=OURS, LOCATION=own_server.url, OPTIONS=options)
    wait_until(lambda: cache.set("warm", 1))

    def outer():
        own_server.process.send_signal(signal.SIGSTOP)
        return cache.get_or_set("inner", lambda: "row")

    assert cache.get_or_set("outer", outer) == "row"


class Versioned(RedisCache):
    """Its keys begin with a generation, which is itself in the cache."""

    def get(self, key, *more, **named):
        return super().get(f"{super().get('generation', 0)}:{key}", *more, **named)

    def add(self, key, *more, **named):
        return super().add(f"{super().get('generation', 0)}:{key}", *more, **named)


class Mixed(CacheguardMixin, Versioned):
    pass


def test_the_mixin_protects_a_subclass_that_reads_a_key_of_its_own(configure):
    cache = configure(BACKEND=f"{__name__}.Mixed")
    cache.set("generation", 7)
    assert cache.get_or_set("outer", lambda: cache.get_or_set("k", lambda: "row")) == "row"
    assert cache.get_or_set("gone", deleting(cache, "7:gone")) == "old"
    assert sorted(cache.keys("*")) == ["7:k", "7:outer", "generation"]
