"""A primary crashes, is demoted or goes silent."""

import itertools
import signal
from contextlib import ExitStack, contextmanager, suppress

import pytest
from redis import Sentinel, exceptions

from cacheguard import Unavailable
from deployment import LONG_MS
from faces import Asyncio, Blocking
from helpers import no_query
from local_server import HOST, running_server, wait_until

QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


def is_in_sync(replica):
    return replica.client.info("replication").get("master_link_status") == "up"


@contextmanager
def under_sentinel():
    with running_server(*QUICK_SYNC) as primary, running_server(*QUICK_SYNC) as replica:
        replica.send("REPLICAOF", HOST, primary.port)
        wait_until(lambda: is_in_sync(replica))
        config = f"sentinel monitor main {HOST} {primary.port} 1"
        with running_server(sentinel=config) as sentinel:

            def promote(_):
                def has_begun():
                    with suppress(exceptions.ResponseError):  # It has yet to hear of the replica.
                        return sentinel.send("SENTINEL", "FAILOVER", "main")

                wait_until(has_begun)

            wait_until(lambda: sentinel.client.sentinel_slaves("main"))
            own = Sentinel([(HOST, sentinel.port)]).master_for("main")
            yield (
                primary,
                replica,
                promote,
                [{"url": sentinel.url, "sentinel": "main"}, {"url": own}],
            )


@contextmanager
def in_a_cluster():
    options = (*QUICK_SYNC, "--cluster-node-timeout", LONG_MS)
    with (
        running_server(*options, cluster=True) as primary,
        running_server(*options, cluster=True) as replica,
    ):
        primary.send("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        replica.send("CLUSTER", "MEET", HOST, primary.port, primary.bus_port)
        name = primary.send("CLUSTER", "MYID")
        wait_until(lambda: name in replica.send("CLUSTER", "NODES"))
        replica.send("CLUSTER", "REPLICATE", name)
        wait_until(lambda: is_in_sync(replica))
        wait_until(lambda: b"slave" in primary.send("CLUSTER", "NODES"))
        wait_until(lambda: b"cluster_state:ok" in primary.send("CLUSTER", "INFO"))

        def promote(fault):
            replica.send("CLUSTER", "FAILOVER", *([] if fault == "demoted" else ["TAKEOVER"]))

        yield primary, replica, promote, [{"url": primary.url, "cluster": True}] * 2


@pytest.mark.parametrize("fault", ["crashes", "demoted", "silent"])
@pytest.mark.parametrize("topology", [under_sentinel, in_a_cluster])
def test_reads_loads_and_the_local_level_follow_a_promotion(topology, fault):
    with ExitStack() as stack:
        primary, replica, promote, addresses = stack.enter_context(topology())
        faces = [stack.enter_context(face()) for face in (Blocking, Asyncio)]
        caches = [
            face.Cache(face.connect(**address, timeout_ms=1_000), ttl_ms=10 * LONG_MS, **options)
            for face, address in zip(faces, addresses, strict=True)
            for options in ({}, {"local_entries": 10, "local_max_age_ms": 10 * LONG_MS})
        ]
        caches[0].put("k", b"old")
        assert {cache.get_or_load("k", no_query) for cache in caches * 3} == {b"old"}
        assert all(cache.stats.reads["local"] for cache in caches[1::2])
        wait_until(lambda: replica.send("DBSIZE"))
        if fault != "demoted":
            primary.process.send_signal(signal.SIGKILL if fault == "crashes" else signal.SIGSTOP)
        promote(fault)
        wait_until(lambda: replica.client.info("replication")["role"] == "master")
        numbers = itertools.count()

        def works(cache):
            key = f"new:{next(numbers)}"
            with suppress(exceptions.RedisError, Unavailable):
                replica.send("SET", "k", "new")
                cache.get_or_load(key, lambda: b"row")
                return replica.send("EXISTS", key) and cache.get_or_load("k", no_query) == b"new"

        for cache in caches:
            wait_until(lambda cache=cache: works(cache))
