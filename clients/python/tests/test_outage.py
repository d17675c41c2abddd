"""Redis is down, or silent."""

import threading
import time

import pytest
from redis import exceptions

from cacheguard import Delivery, current_load
from deployment import LONG_MS
from helpers import KEYS, Table, no_query
from local_server import wait_until

INVALIDATIONS = {
    "key": lambda cache: cache.invalidate("k"),
    "tag": lambda cache: cache.invalidate_tag("t"),
    "prefix": lambda cache: cache.invalidate_prefix("k"),
    "put": lambda cache: cache.put("k", b"new"),
}


@pytest.mark.parametrize("how", INVALIDATIONS)
@pytest.mark.parametrize("reads_first", [True, False])
def test_an_invalidation_is_kept_until_redis_is_back(face, server, proxy, how, reads_first):
    cache = face.Cache(face.connect(proxy.url), ttl_ms=LONG_MS, local_entries=10)
    cache.put("k", b"old", tags=["t"])
    assert cache.get_or_load("k", no_query) == b"old"
    proxy.go_down()
    assert INVALIDATIONS[how](cache) is Delivery.QUEUED
    with pytest.raises(exceptions.ConnectionError):
        cache.get_or_load("k", no_query)
    proxy.come_back()
    if not reads_first:
        wait_until(lambda: server.send("CACHE.GET", "k")[0] == b"miss")
    assert cache.get_or_load("k", lambda: b"new") == b"new"


def test_a_queued_invalidation_hides_a_value_that_can_still_be_read(cache, servers):
    cache.put("k", b"old")
    with servers.refusing_writes("NOREPLICAS"):
        assert cache.invalidate("k") is Delivery.QUEUED
        with pytest.raises(exceptions.ConnectionError, match="still queued"):
            cache.get_or_load_many(["k"], no_query)
    assert cache.get_or_load("k", lambda: b"new") == b"new"


def test_the_queue_is_bounded(face, proxy):
    cache = face.Cache(face.connect(proxy.url, max_queued=2), ttl_ms=LONG_MS)
    proxy.go_down()
    assert cache.invalidate("a", "b", "a") is Delivery.QUEUED
    with pytest.raises(exceptions.ConnectionError) as raised:
        cache.invalidate("c")
    assert "this one is lost" in raised.value.__notes__[0]


def test_locks_that_were_tried_take_no_room_from_invalidations(face, proxy):
    redis = face.connect(proxy.url, max_queued=2)
    proxy.go_down()
    for _ in range(5):
        with pytest.raises(exceptions.ConnectionError), face.hold_lock(redis, "job"):
            pass
    redis._client.chores.when_idle().result()
    assert face.Cache(redis, ttl_ms=LONG_MS).invalidate("a", "b") is Delivery.QUEUED


def test_no_invalidation_waits_behind_one_that_a_full_server_has_no_room_for(cache, redis, servers):
    cache.put("{a}k", b"old")
    with servers.refusing_writes("OOM"):
        assert cache.invalidate("{a}missing", lag_ms=LONG_MS) is Delivery.QUEUED
        assert cache.put("{a}k", b"new") is Delivery.QUEUED
        wait_until(lambda: not redis.send("EXISTS", "{a}k"), seconds=LONG_MS / 3000)


@pytest.mark.parametrize("outage", ["go_down", "go_silent"])
def test_loads_go_on_within_their_bound(face, server, proxy, threads, outage):
    redis = face.connect(proxy.url, timeout_ms=1_000, max_outage_loads=2)
    cache = face.Cache(redis, ttl_ms=LONG_MS, wait_ms=LONG_MS, on_outage="load")
    cache.put("warm", b"row")
    getattr(proxy, outage)()
    running, seen, mutex = [], [], threading.Lock()

    def read(key):
        def load():
            with mutex:
                running.append(key)
                seen.append(list(running))
            time.sleep(0.005)
            running.remove(key)
            return key.encode()

        return cache.get_or_load(key, load)

    assert list(threads.map(read, KEYS * 10)) == [key.encode() for key in KEYS * 10]
    assert max(map(len, seen)) <= 2
    assert all(len(set(keys)) == len(keys) for keys in seen)
    # These would take 100 time-outs, which is more than any test is given.
    many = threads.submit(lambda: [read("k") for _ in range(100)])
    assert many.result(LONG_MS / 1000) == [b"k"] * 100
    assert cache.get_or_load_many(KEYS, Table())["goods:1"] == b"goods:1"
    proxy.come_back()
    wait_until(lambda: read("afterwards") and server.send("EXISTS", "afterwards"))


def test_a_row_is_returned_though_redis_goes_during_its_load(face, proxy):
    cache = face.Cache(face.connect(proxy.url), ttl_ms=LONG_MS)

    def load():
        current_load().tag("t")
        proxy.go_down()
        return b"row"

    assert cache.get_or_load("k", load) == b"row"


def test_connections_that_died_while_idle_fail_no_read(face, proxy):
    cache = face.Cache(face.connect(proxy.url), ttl_ms=LONG_MS)
    cache.put("k", b"row")
    proxy.drop_connections()
    assert cache.get_or_load("k", no_query) == b"row"
