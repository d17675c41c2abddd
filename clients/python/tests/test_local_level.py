"""Values that are kept in the process's memory."""

from dataclasses import replace

import pytest

from cacheguard import JSON, current_load
from deployment import LONG_MS
from helpers import KEYS, Table, no_query
from local_server import wait_until


@pytest.fixture
def local(face, servers):
    return face.Cache(face.connect(**servers.address), ttl_ms=LONG_MS, local_entries=100)


def keep(cache, key, row=b"old"):
    def load():
        current_load().tag("t")
        return row

    before = cache.stats.reads["local"]
    wait_until(lambda: cache.get_or_load(key, load) == row and cache.stats.reads["local"] > before)


def is_replaced(cache, key):
    return cache.get_or_load(key, lambda: b"new") == b"new"


INVALIDATIONS = {
    "key": lambda cache: cache.invalidate("k"),
    "tag": lambda cache: cache.invalidate_tag("t"),
    "prefix": lambda cache: cache.invalidate_prefix("k"),
    "put": lambda cache: cache.put("k", b"new"),
}


def test_a_local_hit_sends_nothing(local, servers):
    for key in KEYS:
        keep(local, key, Table()([key]).get(key))
    servers.send_to_all("CONFIG", "RESETSTAT")
    assert local.get_or_load_many(KEYS, no_query)["goods:1"] == b"goods:1"
    assert local.get_or_load("goods:0", no_query) is None
    assert [servers.calls(f"cache.{name}") for name in ("get", "mget", "getormark")] == [0, 0, 0]


@pytest.mark.parametrize("how", INVALIDATIONS)
def test_an_invalidation_takes_effect_at_once_here_and_soon_elsewhere(local, cache, how):
    elsewhere = replace(cache, local_entries=100)
    keep(local, "k")
    keep(elsewhere, "k")
    INVALIDATIONS[how](replace(local, local_entries=0))
    assert is_replaced(local, "k")
    wait_until(lambda: is_replaced(elsewhere, "k"), seconds=LONG_MS / 2000)


def test_a_value_goes_when_it_turns_stale(local):
    local = replace(local, ttl_ms=300, stale_ms=LONG_MS)
    keep(local, "k")
    wait_until(lambda: is_replaced(local, "k"), seconds=LONG_MS / 2000)


def test_a_hot_key_is_still_refreshed_early(local):
    local = replace(local, jitter_percent=0, refresh_ms=LONG_MS - 300)
    keep(local, "k")
    wait_until(lambda: is_replaced(local, "k"), seconds=LONG_MS / 2000)
    assert local.stats.reads["lease"] == 1


def test_values_go_when_the_connection_drops_or_redis_is_flushed(local, servers):
    for kills in (True, False):
        keep(local, "k")
        if kills:
            servers.send_to_all("CLIENT", "KILL", "TYPE", "NORMAL")
        servers.send_to_all("FLUSHALL")
        wait_until(lambda: is_replaced(local, "k"), seconds=LONG_MS / 2000)
        local.invalidate("k")


@pytest.mark.parametrize("servers", ["cluster"], indirect=True)
def test_a_value_is_followed_when_its_slot_moves(face, local, cache, servers):
    key = "k"
    keep(local, key)
    with servers.migrating(key):
        pass
    cache.invalidate(key)
    wait_until(lambda: is_replaced(local, key), seconds=LONG_MS / 2000)
    keep(local, key, b"new")


def test_an_invalidation_that_overtakes_the_reply_wins(face, server, proxy, threads):
    local = face.Cache(face.connect(proxy.url), ttl_ms=LONG_MS, local_entries=100)
    keep(local, "warm")
    server.send("SET", "k", "old")
    level = local._core.local
    proxy.go_silent()
    reader = threads.submit(local.get_or_load, "k", no_query)
    wait_until(lambda: "k" in level._marks)
    local.redis._client.forget("k")
    proxy.come_back()
    assert reader.result() == b"old"
    assert level.get("k") is None


def test_a_caller_cant_alter_anothers_value(local):
    local = replace(local, codec=JSON)
    keep(local, "k", [1])
    local.get_or_load("k", no_query).append(2)
    assert local.get_or_load("k", no_query) == [1]


def test_the_level_is_bounded(local):
    local = replace(local, local_entries=2)
    for key in KEYS:
        keep(local, key)
    before = local.stats.reads["local"]
    local.get_or_load_many(KEYS, no_query)
    assert local.stats.reads["local"] - before == 2
