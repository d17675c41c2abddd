"""Codecs, a loader's say in what is stored, and writes."""

import pickle
from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry

from cacheguard import JSON, TEXT, CodecError, Delivery, current_load
from cacheguard.prometheus import CacheCollector
from deployment import LONG_MS
from helpers import KEYS, Table, broken_query, inspect, no_query, refusal, take_lease
from local_server import wait_until


@pytest.mark.parametrize(
    ("options", "row", "result"),
    [
        ({}, "é", "é".encode()),
        ({}, 42, b"42"),
        ({}, bytearray(b"\xff"), b"\xff"),
        ({"codec": TEXT}, "é\r\n", "é\r\n"),
        ({"codec": JSON}, {1: (0, False)}, {"1": [0, False]}),
    ],
)
def test_a_miss_gives_what_a_hit_will(cache, options, row, result):
    cache = replace(cache, **options)
    assert cache.get_or_load("k", lambda: row) == result
    assert cache.get_or_load("k", no_query) == result
    assert cache.get_or_load_many(["k"], no_query) == {"k": result}


@pytest.mark.parametrize(
    ("options", "row"), [({}, {"a": 1}), ({"codec": TEXT}, b"x"), ({"codec": JSON}, float("nan"))]
)
def test_a_value_that_the_codec_refuses_is_an_error(cache, options, row):
    with pytest.raises(CodecError, match="goods:1"):
        replace(cache, **options).get_or_load("goods:1", lambda: row)
    assert cache.get_or_load("goods:1", lambda: b"row") == b"row"


def test_one_bad_row_of_a_batch_is_named_and_the_rest_are_stored(cache, servers):
    with pytest.raises(CodecError, match="goods:3"):
        cache.get_or_load_many(KEYS, lambda keys: Table()(keys) | {"goods:3": object()})
    assert servers.leases() == 0
    table = Table()
    cache.get_or_load_many(KEYS, table)
    assert table.queries == [["goods:3"]]


def test_a_loader_sets_its_ttl_and_tags(cache):
    def load(keys):
        current_load().tag("all")
        current_load("goods:1").tag("first")
        current_load("goods:2").set_ttl(100 * LONG_MS)
        return Table()(keys)

    cache.get_or_load_many(KEYS, load)
    assert inspect(cache.redis, "goods:1", "fresh_ms") < 2 * LONG_MS
    assert inspect(cache.redis, "goods:2", "fresh_ms") > 89 * LONG_MS
    table = Table()
    for tag in ("first", "all"):
        assert cache.invalidate_tag(tag) is Delivery.SENT
        cache.get_or_load_many(KEYS, table)
    assert table.queries == [["goods:1"], [key for key in KEYS if key != "goods:1"]]


@pytest.mark.parametrize("ttl_ms", [None, 400 * 86_400_000])
def test_ttls_and_waits_may_be_endless_or_very_long(face, servers, threads, ttl_ms):
    long_ms = 400 * 86_400_000
    redis = face.connect(**servers.address)
    times = dict.fromkeys(["wait_ms", "max_load_ms", "local_max_age_ms"], long_ms)
    cache = face.Cache(redis, ttl_ms=ttl_ms, local_entries=1, **times)
    token = take_lease(redis, "k")
    waiter = threads.submit(cache.get_or_load, "k", lambda: b"row")
    wait_until(lambda: servers.stat("waiters") == 1)
    redis.send("CACHE.ABORT", "k", token)
    assert waiter.result() == cache.get_or_load("k", no_query) == b"row"
    left = redis.send("PTTL", "k")
    assert left == -1 if ttl_ms is None else left > 0.9 * ttl_ms - LONG_MS


def test_an_invalidation_can_be_soft_or_lagged(cache):
    cache.put("soft", b"old")
    cache.invalidate("soft", soft_ms=LONG_MS)
    assert inspect(cache.redis, "soft", "state") == b"stale"
    replace(cache, lag_ms=LONG_MS // 2).invalidate("lagged")
    cache.get_or_load("lagged", lambda: b"from a replica")
    assert inspect(cache.redis, "lagged", "fresh_ms") <= LONG_MS // 2


def test_reads_and_loads_are_exported(cache):
    for key in ("k", "k", "k"):
        cache.get_or_load(key, lambda: b"row")
    with pytest.raises(OSError, match="down"):
        cache.get_or_load("broken", broken_query)
    refusal(cache, "broken")
    registry = CollectorRegistry()
    registry.register(CacheCollector(goods=cache))

    def sample(name, **labels):
        return registry.get_sample_value(f"cacheguard_client_{name}", {"cache": "goods", **labels})

    assert [sample("reads_total", status=each) for each in ("hit", "lease", "shed")] == [2, 2, 1]
    assert (sample("load_seconds_count"), sample("failed_loads_total")) == (2, 1)


def test_a_refusal_survives_pickling(cache, servers):
    servers.send_to_all("CACHE.POLICY", "SET", "k", "RATE", 0, "FALLBACK", "spare")
    copy = pickle.loads(pickle.dumps(refusal(cache, "k")))
    assert (copy.key, copy.status, copy.fallback) == ("k", "shed", b"spare")


def test_mistaken_arguments_change_nothing(cache):
    cache.put("k", b"row")
    for mistake, message in [
        (lambda: cache.invalidate(["k"]), "string of its own"),
        (lambda: cache.invalidate("k", lag_ms=-1), "lag_ms"),
        (lambda: cache.invalidate_prefix(""), "every key"),
        (lambda: cache.put("k", b"x", tags="tag"), "must be a list"),
        (lambda: cache.put("k", b"x", ttl_ms=0), "ttl_ms"),
        (lambda: cache.get_or_load_many("k", no_query), "must be a list"),
        (lambda: replace(cache, on_outage="ignore"), "on_outage"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()
    assert cache.get_or_load("k", no_query) == b"row"
