"""Redis is down, or silent."""

import threading
import time

import pytest
from redis import CredentialProvider, Redis, exceptions

from cacheguard import Cache, Connections, Delivery, RedisDown
from deployment import LONG_MS
from helpers import KEYS, Table
from local_server import HOST, wait_until


def test_calls_go_on_after_a_silence_in_which_the_login_failed(server, proxy):
    class Login(CredentialProvider):
        def get_credentials(self):
            if threading.current_thread().name == "cacheguard":
                raise OSError("The secret store is down too")
            return "default", "any"

    own = Redis(HOST, proxy.port, credential_provider=Login())
    with Connections(own, timeout_ms=300) as redis:
        proxy.go_silent()
        with pytest.raises(RedisDown):
            redis.send("GET", "k")
        proxy.come_back()
        cache = Cache(redis, ttl_ms=LONG_MS, on_outage="load")
        wait_until(lambda: cache.get_or_load("k", lambda: b"row") and server.send("EXISTS", "k"))


def test_the_queue_is_bounded(face, proxy):
    cache = face.Cache(face.connect(proxy.url, max_queued=2), ttl_ms=LONG_MS)
    proxy.go_down()
    assert cache.invalidate("a", "b", "a") is Delivery.QUEUED
    with pytest.raises(exceptions.ConnectionError) as raised:
        cache.invalidate("c")
    assert "this one is lost" in raised.value.__notes__[0]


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
