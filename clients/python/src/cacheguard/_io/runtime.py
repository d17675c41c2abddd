"""The two ways to wait: by blocking a thread, and on an event loop.

The core is written once, as coroutines that wait only through a Runtime. The blocking one never
suspends, so `drive` runs such a coroutine to its end on the calling thread, with no event loop.
"""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from .background import start_thread
from .commands import Command, Orphan
from .node import Node

T = TypeVar("T")


class Runtime(Protocol):
    async def exchange(
        self, node: Node, commands: Sequence[Command], orphan: Orphan | None, once: bool
    ) -> list[Any]:
        """A command that fails has its error in place of a reply."""

    async def wait(self, future: Future[Any], seconds: float) -> None:
        """Until it is done, or the time is over."""

    async def sleep(self, seconds: float) -> None: ...

    async def call(self, loader: Callable[..., Any], *arguments: Any) -> Any: ...

    def spawn(self, work: Coroutine[Any, Any, None], ended: Callable[[], object]) -> None:
        """With the caller's context. `ended` is called even if the work never starts."""

    def identity(self) -> object:
        """The thread or task."""


class _LoaderStopped(Exception):
    """Carries a StopIteration through coroutines, which would turn it into a RuntimeError."""


def unwrapped(error: BaseException) -> BaseException:
    return error.args[0] if isinstance(error, _LoaderStopped) else error


def drive(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    except _LoaderStopped as carrier:
        raise unwrapped(carrier) from None
    raise AssertionError("a blocking call was suspended")


def settle(future: Future[T], result: T) -> bool:
    """False if it was settled already, or given up."""
    try:
        future.set_result(result)
    except InvalidStateError:
        return False
    return True


class _Blocking:
    async def exchange(
        self, node: Node, commands: Sequence[Command], orphan: Orphan | None, once: bool
    ) -> list[Any]:
        return node.exchange(commands, orphan, once)

    async def wait(self, future: Future[Any], seconds: float) -> None:
        with suppress(TimeoutError, CancelledError):
            future.exception(min(seconds, threading.TIMEOUT_MAX))

    async def sleep(self, seconds: float) -> None:
        time.sleep(max(0, seconds))

    async def call(self, loader: Callable[..., Any], *arguments: Any) -> Any:
        try:
            result = loader(*arguments)
        except StopIteration as stop:
            raise _LoaderStopped(stop) from None
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("the loader is async, so it needs cacheguard.asyncio")
        return result

    def spawn(self, work: Coroutine[Any, Any, None], ended: Callable[[], object]) -> None:
        context = contextvars.copy_context()

        def run() -> None:
            try:
                context.run(drive, work)
            finally:
                ended()

        try:
            start_thread(run)
        except RuntimeError:
            work.close()
            ended()

    def identity(self) -> object:
        return threading.current_thread()


class _Asyncio:
    def __init__(self) -> None:
        # A loop refers to its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    async def exchange(
        self, node: Node, commands: Sequence[Command], orphan: Orphan | None, once: bool
    ) -> list[Any]:
        return await node.exchange_on_loop(commands, orphan)

    async def wait(self, future: Future[Any], seconds: float) -> None:
        if future.done():
            return
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(woken.set)

        future.add_done_callback(wake)
        timer = loop.call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, loader: Callable[..., Any], *arguments: Any) -> Any:
        result = loader(*arguments)
        return await result if inspect.isawaitable(result) else result

    def spawn(self, work: Coroutine[Any, Any, None], ended: Callable[[], object]) -> None:
        task = asyncio.create_task(work, name="cacheguard")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: ended())

    def identity(self) -> object:
        return asyncio.current_task()


class _OnAnyLoop(_Asyncio):
    """For loops that may last one call, as under `async_to_sync`. They get no connection."""

    async def exchange(
        self, node: Node, commands: Sequence[Command], orphan: Orphan | None, once: bool
    ) -> list[Any]:
        return await node.exchange_on_a_thread(commands, orphan, once)


BLOCKING: Runtime = _Blocking()
ASYNCIO: Runtime = _Asyncio()
ANY_LOOP: Runtime = _OnAnyLoop()
