"""A loading caller is cancelled or interrupted."""

import asyncio
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cacheguard
from cacheguard._io.background import Timers
from cacheguard.asyncio import Cache, Connections, hold_lock
from deployment import LONG_MS
from local_server import wait_until

OPTIONS = {"ttl_ms": LONG_MS, "lease_ms": 2 * LONG_MS, "wait_ms": LONG_MS}


async def row(*_):
    return b"row"


async def until(condition):
    await asyncio.to_thread(wait_until, condition, LONG_MS / 2000)


@pytest.mark.parametrize("means", ["cancel", "timeout"])
def test_a_waiter_takes_over_from_a_cancelled_task(servers, means):
    async def main():
        async with Connections(**servers.address) as redis:
            cache, limit = Cache(redis, **OPTIONS), asyncio.timeout(None)

            async def load_for_ever():
                async with limit:
                    await cache.get_or_load("k", asyncio.Event().wait)

            loader = asyncio.create_task(load_for_ever())
            await until(lambda: servers.leases())
            waiters = asyncio.gather(*(cache.get_or_load("k", row) for _ in range(50)))
            await until(lambda: servers.stat("waiters"))
            loader.cancel() if means == "cancel" else limit.reschedule(0)
            assert await waiters == [b"row"] * 50
            with pytest.raises(asyncio.CancelledError if means == "cancel" else TimeoutError):
                await loader
            assert cache.stats.loads == 2

    asyncio.run(main())


@pytest.mark.parametrize("call", ["one", "page", "lock"])
def test_a_task_that_is_cancelled_at_any_step_leaves_nothing_held(servers, call):
    async def main():
        async with Connections(**servers.address) as redis:
            cache = Cache(redis, **OPTIONS)

            async def load(keys=()):
                await asyncio.sleep(0)
                return dict.fromkeys(keys, b"row") or b"row"

            async def work(key):
                if call == "one":
                    await cache.get_or_load(key, load)
                elif call == "page":
                    await cache.get_or_load_many([f"{key}{part}" for part in "abcd"], load)
                else:
                    async with hold_lock(redis, key, ttl_ms=2 * LONG_MS, wait_ms=LONG_MS):
                        await load()

            await work("connects")
            for steps in range(60):
                rivals = [asyncio.create_task(work(f"k{steps}")) for _ in range(3)]
                for _ in range(steps):
                    await asyncio.sleep(0)
                rivals[0].cancel()
                rivals[1].cancel()
                await asyncio.wait_for(rivals[2], LONG_MS / 2000)
                await asyncio.gather(*rivals, return_exceptions=True)
            await until(lambda: servers.leases() == 0)
            await until(lambda: call != "lock" or not any(servers.send_to_all("KEYS", "k*")))

    asyncio.run(main())


def test_one_connections_serves_loop_after_loop(server):
    cache = Cache(Connections(server.url), **OPTIONS)
    before = server.client.info()["connected_clients"]
    assert {asyncio.run(cache.get_or_load("k", row)) for _ in range(20)} == {b"row"}
    wait_until(lambda: server.client.info()["connected_clients"] <= before)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_a_waiter_takes_over_from_an_interrupted_thread(servers, interruption):
    def interrupt(*_):
        raise interruption

    with cacheguard.Connections(**servers.address) as redis, ThreadPoolExecutor() as threads:
        cache, waiters = cacheguard.Cache(redis, **OPTIONS), []

        def load():
            waiters.extend(threads.submit(cache.get_or_load, "k", lambda: b"row") for _ in "abc")
            wait_until(lambda: servers.stat("waiters"))
            signal.raise_signal(signal.SIGUSR1)

        before = signal.signal(signal.SIGUSR1, interrupt)
        with pytest.raises(interruption):
            cache.get_or_load("k", load)
        signal.signal(signal.SIGUSR1, before)
        assert {waiter.result() for waiter in waiters} == {b"row"}


def test_timers_go_on_when_the_collector_cancels_one():
    """It ends an abandoned load at any moment and on any thread, that of the timers included."""
    timers, thresholds = Timers(), gc.get_threshold()
    cancels = [timers.after(LONG_MS / 1000, list) for _ in range(2_000)]

    def collect(phase, _):
        if cancels and phase == "start" and threading.current_thread().name == "cacheguard":
            cancels.pop()()

    gc.callbacks.append(collect)
    gc.set_threshold(1)
    try:
        for _ in range(20):
            timers.after(0, (rung := threading.Event()).set)
            assert rung.wait(10)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(collect)
        for cancel in cancels:
            cancel()
