"""Processes that die, exit or fork."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager

from deployment import LONG_MS
from helpers import store_stale
from local_server import wait_until


@contextmanager
def program(address, text):
    start = f"""
        import os, time
        from cacheguard import *
        redis = Connections(**{address!r})
        cache = Cache(redis, ttl_ms={LONG_MS})
    """
    code = textwrap.dedent(start) + textwrap.dedent(text)
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield process
        finally:
            process.kill()


def test_with_default_options_waiters_outlast_a_dead_loader(face, standalone, server, threads):
    cache = face.Cache(face.connect(server.url), ttl_ms=LONG_MS)
    with program(standalone.address, "cache.get_or_load('k', lambda: time.sleep(60))"):
        wait_until(lambda: standalone.leases())
    callers = [threads.submit(cache.get_or_load, "k", lambda: b"row") for _ in range(20)]
    assert {caller.result() for caller in callers} == {b"row"}
    assert cache.stats.loads == 1


def test_a_hung_refresh_does_not_block_exit(standalone, server):
    store_stale(server, "k")
    with program(standalone.address, "cache.get_or_load('k', lambda: time.sleep(600))") as process:
        assert process.wait(LONG_MS / 1000) == 0


def test_a_forked_child_works_and_leaves_its_parents_lock_alone(servers):
    text = """
        local = Cache(redis, ttl_ms=30_000, local_entries=10)
        assert [local.get_or_load("k", lambda: b"old") for _ in range(3)] == [b"old"] * 3
        redis.send("PING")
        with hold_lock(redis, "job") as lock:
            child = os.fork()
            if child == 0:
                try:
                    with hold_lock(redis, "job", reentrant=True):
                        os._exit(3)
                except LockBusy:
                    pass
                local.put("k", b"new")
            for number in range(200):
                key = f"{child}:{number}"
                assert cache.get_or_load(key, key.encode) == key.encode() == redis.send("GET", key)
            if child == 0:
                assert local.get_or_load("k", None) == b"new"
                raise SystemExit
            assert os.waitpid(child, 0)[1] == 0
            assert redis.send("EXISTS", "job")
            while local.get_or_load("k", None) != b"new":
                time.sleep(0.01)
    """
    with program(servers.address, text) as process:
        assert process.wait(LONG_MS / 1000) == 0
