"""Values that are kept in the process's memory."""

from dataclasses import replace

import pytest

from cacheguard import JSON, current_load
from deployment import LONG_MS
from helpers import KEYS, no_query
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
