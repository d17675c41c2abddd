"""Reloads in the background."""

import threading
from contextvars import ContextVar

from deployment import LONG_MS
from helpers import no_query, store_stale
from local_server import wait_until

TENANT = ContextVar("tenant")


def test_refreshes_are_bounded_and_the_rest_give_their_leases_back(face, servers):
    redis = face.connect(**servers.address, max_refreshes=3)
    cache = face.Cache(redis, ttl_ms=LONG_MS, lease_ms=LONG_MS)
    keys, go_on, started = [f"k{number}" for number in range(500)], threading.Event(), []
    for key in keys:
        cache.put(key, b"old")
    cache.invalidate(*keys, soft_ms=LONG_MS)

    def load():
        started.append(True)
        go_on.wait(LONG_MS / 1000)
        return b"new"

    assert {cache.get_or_load(key, load) for key in keys} == {b"old"}
    wait_until(lambda: servers.leases() == 3, seconds=LONG_MS / 2000)
    assert len(started) == 3
    go_on.set()


def test_a_refresh_sees_its_callers_context_and_closing_waits_for_it(face, cache, servers, threads):
    store_stale(cache.redis, "k")
    redis, go_on = face.connect(**servers.address), threading.Event()

    def load():
        go_on.wait(LONG_MS / 1000)
        return TENANT.get()

    TENANT.set(b"acme")
    assert face.Cache(redis, ttl_ms=LONG_MS).get_or_load("k", load) == b"old"
    closed = threads.submit(redis.close)
    wait_until(lambda: redis._client.is_closed)
    go_on.set()
    closed.result()
    assert cache.get_or_load("k", no_query) == b"acme"


def test_closing_gives_up_on_a_hung_refresh_and_frees_its_key(face, cache, servers):
    store_stale(cache.redis, "k")
    redis, go_on = face.connect(**servers.address, timeout_ms=500), threading.Event()
    face.Cache(redis, ttl_ms=LONG_MS, lease_ms=LONG_MS).get_or_load(
        "k", lambda: go_on.wait() and b""
    )
    try:
        redis.close()
        assert servers.leases() == 0
    finally:
        go_on.set()
