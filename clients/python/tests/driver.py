"""The driver for clients/spec, which describes its orders. Its argument is python or asyncio."""

import asyncio
import inspect
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from queue import SimpleQueue

import cacheguard
import cacheguard.asyncio
from cacheguard._io.commands import is_outage
from cacheguard._io.runtime import drive

IS_ASYNC = sys.argv[1] == "asyncio"
face = cacheguard.asyncio if IS_ASYNC else cacheguard
connections, caches, callers, printing = {}, {}, {}, threading.Lock()


class Failure(Exception):
    pass


class Codec:
    encode = staticmethod(str.encode)

    @staticmethod
    def decode(data):
        if data == b"undecodable":
            raise ValueError(data)
        return data.decode()


async def result_of(call):
    return await call if inspect.isawaitable(call) else call


def as_loader(function):
    return function if IS_ASYNC else lambda *arguments: drive(function(*arguments))


def cache_for(order):
    process, given = order["process"], order["options"]
    if process not in connections:
        address = {name: order[name] for name in ("url", "cluster", "sentinel") if name in order}
        connections[process] = face.Connections(**address)
    if (identity := repr((process, given))) not in caches:
        options = {name: int(text) if text.isdigit() else text for name, text in given.items()}
        if "gate" in given:

            async def list_ids():
                return [given["gate"]]

            redis = connections[process]
            options["gate"] = face.Gate(redis, "ids", as_loader(list_ids), expected_ids=1_000)
        caches[identity] = face.Cache(connections[process], codec=Codec, **options)
    return caches[identity]


class Caller:
    def __init__(self, name):
        self.name, self.orders, self.depth, self.unit = name, SimpleQueue(), -1, None

    def say(self, *words):
        with printing:
            print(json.dumps([self.name, *("null" if it is None else str(it) for it in words)]))
            sys.stdout.flush()

    async def serve(self, *greeting):
        """Until it is told to return or throw."""
        self.depth += 1
        if greeting:
            self.say(*greeting)
        try:
            while True:
                order = await asyncio.to_thread(self.orders.get) if IS_ASYNC else self.orders.get()
                match order["words"]:
                    case ["return", *row]:
                        return None if row in ([], ["null"]) else row[0]
                    case ["throw"]:
                        raise Failure
                try:
                    self.say("gives", *await self.obey(order))
                except Exception as error:
                    self.say("throws", *named(error))
        finally:
            self.depth -= 1

    async def obey(self, order):
        match order["words"]:
            case ["depth"]:
                return [self.depth]
            case ["close"]:
                await result_of(connections.pop(order["process"]).close())
            case ["tag", tag]:
                face.current_load().tag(tag)
            case ["do-not-cache"]:
                face.current_load().do_not_cache()
            case ["wrote"]:
                self.unit.wrote()
            case ["transaction" | "read-only" as kind]:
                async with AsyncExitStack() as stack:
                    self.unit = await entered(
                        stack, face.transaction(read_only=kind == "read-only")
                    )
                    await self.serve("begins")
            case _:
                return await self.use(cache_for(order), order["words"])
        return ["done"]

    async def use(self, cache, words):
        async def load_many(keys):
            return dict.fromkeys(keys, await self.serve("loads", *sorted(keys)))

        match words:
            case ["get", key]:
                load = as_loader(lambda: self.serve("loads", key))
                return [await result_of(cache.get_or_load(key, load))]
            case ["many", *keys]:
                rows = await result_of(cache.get_or_load_many(keys, as_loader(load_many)))
                return ["unavailable" if isinstance(it, Exception) else it for it in rows.values()]
            case ["count-loads", key, reads]:
                before = cache.stats.loads
                for _ in range(int(reads)):
                    await result_of(cache.get_or_load(key, lambda: "row"))
                return [cache.stats.loads - before]
            case ["lock", key]:
                async with AsyncExitStack() as stack:
                    lock = await entered(stack, face.hold_lock(cache.redis, key, wait_ms=60_000))
                    await self.serve("locks", lock.fence)
                return ["done"]
            case ["put", key, row, *tags]:
                return [(await result_of(cache.put(key, row, tags=tags))).value]
            case [invalidation, name]:
                return [
                    (await result_of(getattr(cache, invalidation.replace("-", "_"))(name))).value
                ]


async def entered(stack, manager):
    return await stack.enter_async_context(manager) if IS_ASYNC else stack.enter_context(manager)


def named(error):
    if isinstance(error, cacheguard.Unavailable):
        return ["Unavailable", error.status]
    if isinstance(error, cacheguard.CacheguardError | Failure):
        return [type(error).__name__]
    return [
        "RedisDown"
        if is_outage(error)
        else "BadOption"
        if type(error) is ValueError
        else repr(error)
    ]


loop = asyncio.new_event_loop()
loop.set_default_executor(ThreadPoolExecutor(10_000))
threading.Thread(target=loop.run_forever, daemon=True).start()
for order in map(json.loads, sys.stdin):
    if order["caller"] not in callers:
        caller = callers[order["caller"]] = Caller(order["caller"])
        if IS_ASYNC:
            asyncio.run_coroutine_threadsafe(caller.serve(), loop)
        else:
            threading.Thread(target=drive, args=[caller.serve()], daemon=True).start()
    callers[order["caller"]].orders.put(order)
