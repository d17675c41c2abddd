"""The back end, beside Django's own."""

import asyncio
import pickle
import random
import threading
from contextlib import suppress

import pytest
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import caches
from django.core.cache.utils import make_template_fragment_key
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, transaction
from django.db.models import QuerySet
from django.http import Http404
from django.template import TemplateSyntaxError, engines
from django.utils.asyncio import async_unsafe
from redis import SSLConnection, exceptions

from cacheguard import Connections, Delivery, Unavailable, current_load, hold_lock
from cacheguard.django import invalidate_on_commit
from deployment import LONG_MS
from helpers import no_query, take_lease
from local_server import HOST, running_server, wait_until


def tagged(value, *tags):
    def load():
        current_load().tag(*tags)
        return value

    return load


class LazyRows(QuerySet):
    """Like any QuerySet it runs its query when it is pickled, and not on an event loop."""

    def __init__(self, find):
        self.find = find

    @async_unsafe
    def __reduce__(self):
        return list, (self.find(),)


def random_call(dice):
    key, other = dice.sample("abc", 2)
    value = dice.choice([None, 0, 7, -1, True, "text", b"12", [1.5]])
    timeout = dice.choice([None, 0, -1, 1000, 1000.5])
    return dice.choice(
        [
            ("get", key, "missing"),
            ("set", key, value, timeout),
            ("add", key, value, timeout),
            ("get_or_set", key, value, timeout),
            ("get_or_set", key, lambda: value, timeout),
            ("get_or_set", key, tagged(value, "t"), timeout),
            ("touch", key, timeout),
            ("delete", key),
            ("has_key", key),
            ("incr", key, 2),
            ("decr", key),
            ("get_many", [key, other]),
            ("set_many", {key: value, other: 1}, timeout),
            ("delete_many", [key, other]),
        ]
    )


@pytest.mark.parametrize(
    "options",
    [{}, dict.fromkeys(["stale_ms", "lag_ms", "local_entries"], 600_000)],
    ids=str,
)
def test_random_calls_give_what_the_stock_back_end_gives(configure, server, options):
    ours = configure(CACHEGUARD=options)
    stock = type(caches["stock"])(server.url, {"KEY_PREFIX": "stock"})
    dice = random.Random(1)

    def outcome(call, *arguments):
        try:
            return repr(call(*arguments))
        except (ValueError, exceptions.ResponseError) as error:
            return type(error)

    with asyncio.Runner() as runner:
        for step in range(3_000):
            name, *arguments = random_call(dice)
            call = getattr(ours, name)
            if step % 2:

                def call(*arguments, name=name):
                    return runner.run(getattr(ours, f"a{name}")(*arguments))

            if (
                step % 2
                and name in ("incr", "decr")
                and type(stock.get(arguments[0], 0)) is not int
            ):
                # Django's own async methods count in Python.
                continue
            expected = outcome(getattr(stock, name), *arguments)
            actual = outcome(call, *arguments)
            # The stock back end says that a key without a TTL wasn't there to persist.
            assert actual == expected or (name, arguments[-1]) == ("touch", None), (step, name)


def test_each_reads_what_the_other_stored(cache, server):
    stock = caches["stock"]
    stock.set_many({"text": "é", "count": 1, "none": None})
    assert cache.get_many(["text", "count", "none"]) == {"text": "é", "count": 1, "none": None}
    assert cache.get_or_set("none", no_query) is None
    assert cache.get_or_set("loaded", lambda: 5, None) == 5
    assert (stock.incr("loaded"), server.send("TTL", ":1:loaded")) == (6, -1)
    cache.set("exact", 1, 100_000)
    assert 99_900 < server.send("TTL", ":1:exact") <= 100_000


def test_a_key_that_is_being_loaded_is_missing_to_everything_else(cache, server):
    for call, result in [
        (lambda: cache.get("k"), None),
        (lambda: cache.get_many(["k"]), {}),
        (lambda: "k" in cache, False),
        (lambda: cache.touch("k"), False),
        (lambda: cache.delete("k"), False),
        (lambda: (cache.add("k", 1), cache.add("k", 2), cache.get("k")), (True, False, 1)),
    ]:
        server.send("FLUSHALL")
        take_lease(server, ":1:k")
        with pytest.raises(ValueError, match="not found"):
            cache.incr("k")
        assert call() == result


def test_a_delete_during_a_load_is_not_undone(cache):
    assert cache.get_or_set("k", lambda: cache.delete("k") or "old") == "old"
    assert "k" not in cache


def test_a_loader_throws_what_it_threw_before(cache):
    def raising(error):
        raise error

    for error in (Http404(), StopIteration(), Http404()):
        with pytest.raises(type(error)):
            cache.get_or_set("k", lambda error=error: raising(error))
    with pytest.raises((pickle.PicklingError, AttributeError, TypeError)):
        cache.get_or_set("k", threading.Lock)
    assert cache.get_or_set("k", lambda: cache.get_or_set("k", lambda: "inner")) == "inner"


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_database_fault_backs_off(configure, is_lazy):
    cache = configure(CACHEGUARD={"retry_ms": LONG_MS})

    def load():
        raise OperationalError

    with pytest.raises(OperationalError):
        cache.get_or_set("k", lambda: LazyRows(load) if is_lazy else load())
    with pytest.raises(Unavailable):
        cache.get_or_set("k", no_query)


def test_a_query_set_is_a_loader_too(cache):
    assert cache.get_or_set("k", LazyRows(lambda: [cache.delete("k")])) == [False]
    assert "k" not in cache


def test_async_methods_store_a_value_that_queries_when_it_is_pickled(configure):
    cache, rows = configure(), LazyRows(lambda: [1])

    async def store():
        await cache.aset("a", rows)
        await cache.aset_many({"b": rows})
        await cache.aadd("c", rows)
        return await cache.aget_or_set("d", rows), await cache.aget_or_set("e", lambda: rows)

    assert asyncio.run(store()) == ([1], [1])
    assert cache.get_many("abcde") == {key: [1] for key in "abcde"}


def test_a_loader_says_whether_and_how_long_its_result_is_kept(configure, server):
    cache, secret = configure(), threading.Lock()
    assert cache.get_or_set("k", lambda: current_load().do_not_cache() or secret) is secret
    assert cache.get_or_set("k", lambda: current_load().set_ttl(LONG_MS) or 1, None) == 1
    assert 0 < server.send("PTTL", ":1:k") <= 2 * LONG_MS


def test_a_blocking_call_does_not_wait_for_a_task_of_the_loop_that_it_holds_up(configure):
    cache = configure(CACHEGUARD={"wait_ms": 1_000})

    async def both():
        begun, may_end = asyncio.Event(), asyncio.Event()

        async def load():
            begun.set()
            await may_end.wait()
            return "task's"

        task = asyncio.create_task(cache.aget_or_set("k", load))
        await begun.wait()
        own = cache.get_or_set("k", lambda: "own")
        may_end.set()
        return own, await task, cache.get_or_set("k", no_query)

    assert asyncio.run(both()) == ("own",) * 3


@pytest.mark.parametrize("keys", [["k"], {"k": 1}.keys(), iter("k")], ids=type)
def test_several_keys_are_not_taken_for_one(cache, keys):
    for invalidate in (cache.invalidate, invalidate_on_commit):
        with pytest.raises(TypeError, match="argument of its own"):
            invalidate(keys)


@pytest.mark.parametrize("keys", [{}, {"KEY_FUNCTION": lambda key, *_: key}], ids=["usual", "bare"])
def test_clear_leaves_locks_and_filters(configure, server, keys):
    cache = configure(**keys)
    cache.set("plain", 1, version=2)
    cache.get_or_set("tagged", tagged(1, "t"))
    server.send("CACHE.BF.ADD", ":1:filter", "id")
    with Connections(server.url) as redis, hold_lock(redis, ":1:lock"):
        assert cache.get_or_set("loading", cache.clear) is True
        assert sorted(server.send("KEYS", "*")) == [b":1:filter", b":1:lock"]


def test_a_session_lives_exactly_as_long_as_it_should(configure, server):
    configure(CACHEGUARD={"stale_ms": LONG_MS, "soft_ms": LONG_MS})
    server.send("CACHE.POLICY", "SET", ":1:", "RATE", 0)
    session = SessionStore()
    session["user"] = 1
    session.save()
    key = session.session_key
    assert SessionStore(key)["user"] == 1
    assert server.send("TTL", f":1:{session.cache_key}") <= session.get_expiry_age()
    session.flush()
    assert SessionStore(key).get("user") is None


def test_invalidation_waits_for_the_commit(cache):
    cache.set("key", 1)
    cache.get_or_set("listing", tagged(1, "goods"))
    with suppress(ZeroDivisionError), transaction.atomic():
        invalidate_on_commit("key", tags=["goods"])
        raise ZeroDivisionError
    with transaction.atomic():
        invalidate_on_commit("key", tags=["goods"])
        assert len(cache.get_many(["key", "listing"])) == 2
    assert cache.get_many(["key", "listing"]) == {}


def test_cold_keys_are_shared_with_a_stock_instance(configure, server, threads):
    pair = configure(CACHEGUARD={"stale_ms": LONG_MS, "lag_ms": LONG_MS}), caches["stock"]

    def request(number):
        cache, other, key = pair[number % 2], pair[1 - number % 2], str(number // 8)

        def load():
            current_load().tag("t")
            return other.get(key, "row")

        if number % 8 == 7:
            cache.delete(key)
        return cache.get_or_set(key, load)

    assert set(threads.map(request, range(400))) == {"row"}
    assert "errorstat_WRONGTYPE" not in server.client.info("errorstats")


def test_an_outage_raises_as_before_but_an_invalidation_is_kept(configure, proxy, server):
    cache = configure(LOCATION=proxy.url)
    cache.set_many({"session": 1, "row": 1, "other": 1})
    proxy.go_down()
    for call in (cache.get, cache.delete, lambda _: cache.set("session", 2)):
        with pytest.raises(exceptions.ConnectionError):
            call("row")
    assert cache.invalidate("other") is Delivery.QUEUED
    proxy.come_back()
    assert cache.get_many(["session", "row", "other"]) == {"session": 1, "row": 1}


def test_an_outage_can_be_ridden_out(configure, proxy):
    cache = configure(LOCATION=proxy.url, CACHEGUARD={"ON_OUTAGE": "load"})
    cache.set("k", "old")
    proxy.go_down()
    assert (cache.get("k"), cache.get_many(["k"]), cache.delete("other")) == (None, {}, False)
    assert cache.get_or_set("k", lambda: "row") == cache.get_or_set("k", "row") == "row"
    cache.set_many({"k": "new"})
    proxy.come_back()
    assert cache.get("k") is None


def test_further_locations_are_replicas_for_plain_reads(configure, server):
    server.send("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    with running_server("--replicaof", HOST, server.port) as replica:
        cache = configure(LOCATION=[server.url, replica.url])
        cache.get_or_set("k", tagged("row", "t"))
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        wait_until(lambda: cache.get("k") == "row")
        assert {"cmdstat_get", "cmdstat_cache.plain|get"} & replica.client.info(
            "commandstats"
        ).keys()


def test_a_cluster_is_a_setting(configure, cluster):
    cluster.reset()
    cache = configure(LOCATION=cluster.nodes[0].url, CACHEGUARD={"cluster": True})
    values = {str(number): number for number in range(20)}
    cache.set_many(values)
    assert cache.get_many(values) == values
    cache.clear()
    assert cluster.send_to_all("DBSIZE") == [0, 0]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"CACHEGUARD": {"stale": 1}}, "'stale', which is not one of.*stale_ms"),
        ({"CACHEGUARD": {"stale_ms": "1"}}, "whole number"),
        ({"CACHEGUARD": {"refresh_in_background": "false"}}, "True or False"),
        ({"CACHEGUARD": {"wait_ms": "1"}}, "whole number"),
        ({"OPTIONS": {"COMPRESSOR": "zlib"}}, "COMPRESSOR.*CacheguardRedisCache"),
        ({"OPTIONS": {"db": 1}, "CACHEGUARD": {"sentinel": "main"}}, "db.*LOCATION"),
        (
            {"OPTIONS": {"connection_class": SSLConnection}, "CACHEGUARD": {"cluster": True}},
            "TLS.*LOCATION",
        ),
        ({"OPTIONS": {"ssl_ca_certs": "ca.pem"}}, "rediss://"),
    ],
)
def test_bad_settings_are_named(configure, chosen, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        configure(**chosen)


def test_the_fragment_tag_shares_the_stock_ones_keys_and_errors(cache):
    def render(timeout, text):
        source = "{% load cache %}{% cache timeout part 1 %}{{ text }}{% endcache %}"
        return engines["django"].from_string(source).render({"timeout": timeout, "text": text})

    assert render("60", "<a>") == render(60, "other") == "&lt;a&gt;"
    assert caches["stock"].get(make_template_fragment_key("part", [1])) == "&lt;a&gt;"
    with pytest.raises(TemplateSyntaxError, match="non-integer"):
        render("soon", "")
