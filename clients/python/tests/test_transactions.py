"""Transactions and tasks. The rest of what a transaction does is in clients/spec."""

import asyncio
from contextlib import suppress

from cacheguard.asyncio import Cache, Connections, transaction
from deployment import LONG_MS


def run(server, work):
    async def connected():
        async with Connections(server.url) as redis:
            await work(Cache(redis, ttl_ms=10 * LONG_MS))

    asyncio.run(connected())


def test_a_transaction_that_outlives_the_one_it_began_in_can_still_roll_back(server):
    async def work(cache):
        begun, outer_has_ended = asyncio.Event(), asyncio.Event()

        async def inner():
            with suppress(KeyError):
                async with transaction():
                    await cache.put("before", b"uncommitted")
                    begun.set()
                    await outer_has_ended.wait()
                    await cache.put("after", b"uncommitted")
                    await cache.get_or_load("loaded", lambda: b"uncommitted")
                    raise KeyError

        async with transaction(read_only=True):
            task = asyncio.create_task(inner())
            await begun.wait()
        outer_has_ended.set()
        await task

    run(server, work)
    assert server.send("MGET", "before", "after", "loaded") == [None] * 3


def test_a_transactions_tasks_open_one_change_for_a_key(server):
    async def work(cache):
        async with transaction():
            await asyncio.gather(cache.invalidate("k"), cache.invalidate("k"))
            await cache.put("k", b"new")

    run(server, work)
    assert (server.send("GET", "k"), server.send("CACHE.INSPECT", "k")[b"changes"]) == (b"new", 0)
