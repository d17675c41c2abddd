"""Many callers and one key."""

import gc
import itertools
import threading
import time
from dataclasses import replace

import pytest

from cacheguard import SelfRead, current_load
from cacheguard._reply import Reply
from deployment import LONG_MS
from helpers import Table, inspect, no_query, take_lease
from local_server import wait_until


def test_hundreds_of_waiters_hold_one_connection_and_delay_nothing_else(
    face, cache, servers, threads
):
    token = take_lease(cache.redis, "k")
    cache.put("{k}other", b"hit")
    waiters = [threads.submit(cache.get_or_load, "k", no_query) for _ in range(200)]
    wait_until(lambda: servers.calls("cache.getormark") >= 202 and servers.stat("waiters"))
    assert cache.get_or_load("{k}other", no_query) == b"hit"
    with face.hold_lock(cache.redis, "{k}lock", wait_ms=LONG_MS):
        assert servers.stat("waiters") == 1
    cache.redis.send("CACHE.SETJ", "k", "row", "PERSIST", "TOKEN", token)
    assert {waiter.result() for waiter in waiters} == {b"row"}


def test_waiters_leave_no_value_for_the_garbage_collector(cache, servers, threads):
    token = take_lease(cache.redis, "k")
    gc.disable()
    try:
        waiters = [threads.submit(cache.get_or_load, "k", no_query) for _ in range(5)]
        wait_until(lambda: servers.calls("cache.getormark") >= 7 and servers.stat("waiters"))
        cache.redis.send("CACHE.SETJ", "k", token, "PERSIST", "TOKEN", token)
        assert {waiter.result() for waiter in waiters} == {token}
        wait_until(lambda: all(it.value != token for it in gc.get_objects() if type(it) is Reply))
    finally:
        gc.enable()


def test_a_key_that_is_invalidated_during_every_load_serves_everyone(cache, threads):
    def load():
        time.sleep(0.02)
        cache.invalidate("k")
        return b"row"

    callers = [threads.submit(cache.get_or_load, "k", load) for _ in range(100)]
    assert {caller.result() for caller in callers} == {b"row"}
    assert cache.stats.loads < 50


@pytest.mark.parametrize("local_entries", [0, 10])
@pytest.mark.parametrize("by", ["key", "tag"])
def test_no_read_is_older_than_an_invalidation_that_had_returned(cache, threads, by, local_entries):
    cache = replace(cache, local_entries=local_entries)
    committed = invalidated = 0
    done, pauses = threading.Event(), itertools.cycle([0, 0.001, 0.01])

    def load():
        current_load().tag("rows")
        version = committed
        time.sleep(next(pauses))
        return b"%d" % version

    def read():
        history = []
        while not done.wait(0.0005):
            floor = invalidated
            history.append((floor, int(cache.get_or_load("k", load))))
        return history

    readers = [threads.submit(read) for _ in range(8)]
    try:
        for committed in range(1, 80):
            cache.invalidate("k") if by == "key" else cache.invalidate_tag("rows")
            invalidated = committed
            time.sleep(next(pauses))
    finally:
        done.set()
    history = [read for reader in readers for read in reader.result()]
    assert len({version for _, version in history}) > 1
    assert [(floor, version) for floor, version in history if version < floor] == []


def test_loaders_that_read_other_keys_share_their_permit(cache, servers, threads):
    servers.send_to_all("CACHE.POLICY", "SET", "{n}", "CONCURRENT", 1)

    def outer(number):
        def load():
            inner = cache.get_or_load(f"{{n}}inner{number}", lambda: b"a")
            return inner + cache.get_or_load_many(["{n}1", "{n}2"], Table())["{n}1"]

        return cache.get_or_load(f"{{n}}outer{number}", load)

    assert set(threads.map(outer, range(8))) == {b"a{n}1"}


def test_a_loader_that_reads_its_own_key_fails_at_once(cache):
    def by_way_of_another():
        return cache.get_or_load("other", lambda: cache.get_or_load_many(["mine"], no_query))

    for loader in (lambda: cache.get_or_load("mine", no_query), by_way_of_another):
        with pytest.raises(SelfRead, match="mine"):
            cache.get_or_load("mine", loader)
    assert cache.get_or_load("mine", lambda: b"row") == b"row"


@pytest.mark.parametrize("how", ["uncacheable", "an answer"])
def test_each_waiter_loads_for_itself_what_must_not_be_shared(cache, servers, threads, how):
    cache = replace(cache, is_failure=lambda error: not isinstance(error, LookupError))
    together = threading.Barrier(4, timeout=LONG_MS / 1000)

    def load(name):
        if name != "first":
            together.wait()
        else:
            waiters.extend(threads.submit(read, str(number)) for number in range(4))
            wait_until(lambda: servers.calls("cache.getormark") >= 6)
        if how == "an answer":
            raise LookupError(name.encode())
        current_load().do_not_cache()
        return name.encode()

    def read(name):
        try:
            return cache.get_or_load("k", lambda: load(name))
        except LookupError as answer:
            return answer.args[0]

    waiters = []
    assert read("first") == b"first"
    assert [waiter.result() for waiter in waiters] == [b"0", b"1", b"2", b"3"]
    assert inspect(cache.redis, "k", "state") in (b"passing", b"absent")


def test_a_lease_whose_reply_is_lost_fails_nobody(face, proxy, threads):
    cache = face.Cache(face.connect(proxy.url), ttl_ms=LONG_MS)
    proxy.lose_reply_to(b"CACHE.GETORMARK")
    callers = [threads.submit(cache.get_or_load, "k", lambda: b"row") for _ in range(8)]
    assert {caller.result() for caller in callers} == {b"row"}
    assert (proxy.lost, cache.stats.loads) == (1, 1)
