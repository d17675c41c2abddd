"""Many callers and one key."""

import gc
import itertools
import threading
import time
from dataclasses import replace

import pytest

from cacheguard import current_load
from cacheguard._reply import Reply
from helpers import no_query, take_lease
from local_server import wait_until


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
