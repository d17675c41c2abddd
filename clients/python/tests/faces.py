"""Lets one test run against the blocking API and the asyncio one.

The asyncio face runs on a loop in another thread, behind blocking stand-ins. A test's loaders stay
plain functions, and are awaited through a thread.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import cacheguard
import cacheguard.asyncio
from deployment import LONG_MS


class Blocking(ExitStack):
    Connections = cacheguard.Connections
    Cache = cacheguard.Cache
    Gate = cacheguard.Gate
    hold_lock = staticmethod(cacheguard.hold_lock)

    def connect(self, url, **options):
        connections = self.Connections(url, **{"timeout_ms": LONG_MS} | options)
        self.callback(connections.close)
        return connections


_loop = asyncio.new_event_loop()
_loop.set_default_executor(ThreadPoolExecutor(256))
threading.Thread(target=_loop.run_forever, daemon=True).start()


def on_loop(work):
    return asyncio.run_coroutine_threadsafe(work, _loop).result()


def _blocking(method):
    return lambda *args, **kwargs: on_loop(method(*args, **kwargs))


def _with_loader(method):
    def call(self, keys, loader, **options):
        return on_loop(
            method(self, keys, lambda *args: asyncio.to_thread(loader, *args), **options)
        )

    return call


class _Connections(cacheguard.asyncio.Connections):
    send = _blocking(cacheguard.asyncio.Connections.send)
    close = _blocking(cacheguard.asyncio.Connections.close)


@dataclass(frozen=True)
class _Cache(cacheguard.asyncio.Cache):
    get_or_load = _with_loader(cacheguard.asyncio.Cache.get_or_load)
    get_or_load_many = _with_loader(cacheguard.asyncio.Cache.get_or_load_many)
    put = _blocking(cacheguard.asyncio.Cache.put)
    invalidate = _blocking(cacheguard.asyncio.Cache.invalidate)
    invalidate_tag = _blocking(cacheguard.asyncio.Cache.invalidate_tag)
    invalidate_prefix = _blocking(cacheguard.asyncio.Cache.invalidate_prefix)


class _Gate:
    def __init__(self, redis, name, list_ids, **options):
        async def each_id():
            for id_ in await asyncio.to_thread(list_ids):
                yield id_

        async def make():
            return cacheguard.asyncio.Gate(redis, name, each_id, **options)

        self._gate = on_loop(make())
        self.is_ready = _blocking(self._gate.is_ready)
        self.add = _blocking(self._gate.add)

    def __call__(self, key):
        return self._gate(key)

    def adding(self, *ids):
        return _entered(self._gate.adding(*ids))


_steps = threading.local()


@contextmanager
def _entered(manager):
    """A re-entrant lock goes by the task, so one task does all the steps of one thread."""
    is_outermost = not getattr(_steps, "queue", None)
    if is_outermost:
        _steps.queue = asyncio.Queue()
        asyncio.run_coroutine_threadsafe(_do_steps(_steps.queue), _loop)
    try:
        value = _step(manager.__aenter__())
        try:
            yield value
        except BaseException as error:
            _step(manager.__aexit__(type(error), error, error.__traceback__))
            raise
        _step(manager.__aexit__(None, None, None))
    finally:
        if is_outermost:
            _loop.call_soon_threadsafe(_steps.queue.put_nowait, None)
            _steps.queue = None


def _step(work):
    async def hand_over(queue):
        done = _loop.create_future()
        queue.put_nowait((work, done))
        return await done

    return on_loop(hand_over(_steps.queue))


async def _do_steps(queue):
    while step := await queue.get():
        work, done = step
        try:
            done.set_result(await work)
        except Exception as error:
            done.set_exception(error)


class Asyncio(Blocking):
    Connections = _Connections
    Cache = _Cache
    Gate = _Gate

    @staticmethod
    def hold_lock(*args, **options):
        return _entered(cacheguard.asyncio.hold_lock(*args, **options))
