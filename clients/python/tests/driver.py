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
from cacheguard._core import plain
from cacheguard._core.scope import SCOPE, RequestScope
from cacheguard._io.runtime import ASYNCIO, BLOCKING, drive

IS_ASYNC = sys.argv[1] == "asyncio"
IO = ASYNCIO if IS_ASYNC else BLOCKING
OF_CONNECTIONS = ("timeout_ms", "max_waiters", "max_queued")
face = cacheguard.asyncio if IS_ASYNC else cacheguard
connections, caches, callers = {}, {}, {}
printing, setting_up = threading.Lock(), threading.Lock()


class Failure(Exception):
    pass


class Answer(Exception):
    pass


class Codec:
    @staticmethod
    def encode(row):
        return None if row == "unencodable" else row.encode()

    @staticmethod
    def decode(data):
        if data == b"undecodable":
            raise ValueError(data)
        return data.decode()


def row_of(word):
    if word == "fails":
        raise Failure
    return None if word == "null" else word


async def result_of(call):
    return await call if inspect.isawaitable(call) else call


def as_loader(function):
    return function if IS_ASYNC else lambda *arguments: drive(function(*arguments))


def cache_for(order):
    with setting_up:
        return kept_cache(order)


def kept_cache(order):
    process, given = order["process"], order["options"]
    options = {name: int(text) if text.isdigit() else text for name, text in given.items()}
    limits = {name: options.pop(name) for name in OF_CONNECTIONS if name in options}
    if process not in connections:
        address = {name: order[name] for name in ("url", "cluster", "sentinel") if name in order}
        connections[process] = face.Connections(**address, **limits)
    if (identity := repr((process, given))) not in caches:
        redis = connections[process]
        options.pop("caller", None)
        options["refresh_in_background"] = "refresh_in_background" not in given
        if "gate" in given:

            async def list_ids():
                return [given["gate"]]

            name = options.pop("gate_key", "ids")
            options["gate"] = face.Gate(redis, name, as_loader(list_ids), expected_ids=1_000)
        options["is_failure"] = lambda error: not isinstance(error, Answer)
        caches[identity] = face.Cache(redis, codec=Codec, **options)
    return caches[identity]


class Caller:
    def __init__(self, name):
        self.name, self.orders, self.depth, self.unit = name, SimpleQueue(), -1, None

    def say(self, *words):
        with printing:
            text = [it if isinstance(it, str) else json.dumps(it) for it in words]
            print(json.dumps([self.name, *text]))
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
                        return row_of(*row or ["null"])
                    case ["throw", *answer]:
                        raise Answer if answer else Failure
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
            case ["set-ttl", ms]:
                face.current_load().set_ttl(int(ms))
            case ["is-lost"]:
                return [self.lock.lost.is_set()]
            case ["request", *kind]:
                scope = RequestScope(lambda: kind != ["without-a-connection"])
                before = SCOPE.set(scope)
                try:
                    await self.serve("begins")
                finally:
                    SCOPE.reset(before)
                    scope.end()
            case ["wrote"]:
                self.unit.wrote()
            case ["transaction" | "read-only" as kind]:
                async with AsyncExitStack() as stack:
                    self.unit = await entered(
                        stack, face.transaction(read_only=kind == "read-only")
                    )
                    await self.serve("begins")
            case _:
                caller = order["options"].get("caller")
                return await self.use(cache_for(order), order["words"], caller)
        return ["done"]

    async def use(self, cache, words, caller):
        async def read(key, loader):
            return await result_of(cache.get_or_load(key, loader, caller=caller))

        async def read_many(keys, loader):
            rows = await result_of(cache.get_or_load_many(keys, loader))
            return ["unavailable" if isinstance(it, Exception) else it for it in rows.values()]

        async def load_many(keys):
            return dict.fromkeys(keys, await self.serve("loads", *sorted(keys)))

        match words:
            case ["get", key]:
                return [await read(key, as_loader(lambda: self.serve("loads", key)))]
            case ["get", key, row]:
                return [await read(key, lambda: row_of(row))]
            case ["local-hit", key, row]:
                before = cache.stats.reads["local"]
                is_right = await read(key, lambda: row_of(row)) == row_of(row)
                return [is_right and cache.stats.reads["local"] > before]
            case ["many", *keys]:
                return await read_many(keys, as_loader(load_many))
            case ["many-at-once", row, *keys]:
                return await read_many(keys, lambda missing: dict.fromkeys(missing, row))
            case ["count-loads", key, reads]:
                before = cache.stats.loads
                for _ in range(int(reads)):
                    await read(key, lambda: "row")
                return [cache.stats.loads - before]
            case ["lock" | "pass-lock" as verb, key, *times]:
                ttl_ms, wait_ms = map(int, [*times, *[10_000, 60_000][len(times) :]])
                async with AsyncExitStack() as stack:
                    hold = face.hold_lock(cache.redis, key, ttl_ms=ttl_ms, wait_ms=wait_ms)
                    self.lock = await entered(stack, hold)
                    if verb == "lock":
                        await self.serve("locks", self.lock.fence)
                return ["done"]
            case ["plain-get", key]:
                data = await plain.read(IO, cache._core.client, key)
                if type(data) is not bytes:
                    data = await plain.after_miss(IO, cache._core, key, data[2])
                return [data and data.decode()]
            case ["plain-missed", *keys]:
                await plain.note_misses(IO, cache._core.client, keys)
                return ["done"]
            case ["plain-set", key, row, *ms]:
                await plain.set_all(IO, cache._core.client, {key: (row.encode(), int(*ms) or None)})
                return ["done"]
            case ["plain-delete", key]:
                client = cache._core.client
                await plain.before_delete(IO, client, [key])
                was_there = await client.router.send(IO, (b"DEL", key), once=True)
                client.forget(key)
                plain.note_delete(client, key)
                return [bool(was_there)]
            case ["gate-is-ready"]:
                return [await result_of(cache.gate.is_ready())]
            case ["adding", id_]:
                async with AsyncExitStack() as stack:
                    await entered(stack, cache.gate.adding(id_))
                    await self.serve("begins")
                return ["done"]
            case ["put", key, row, *tags]:
                return [(await result_of(cache.put(key, row_of(row), tags=tags))).value]
            case [invalidation, *names]:
                invalidate = getattr(cache, invalidation.replace("-", "_"))
                return [(await result_of(invalidate(*names))).value]


async def entered(stack, manager):
    return await stack.enter_async_context(manager) if IS_ASYNC else stack.enter_context(manager)


def named(error):
    print(repr(error), file=sys.stderr)
    if isinstance(error, cacheguard.Unavailable):
        details = [(error.fallback or b"").decode(), "for-good" * (error.retry_ms < 0)]
        return ["Unavailable", error.status, *filter(None, details)]
    if isinstance(error, cacheguard.CacheguardError | Failure | Answer):
        return [type(error).__name__]
    if type(error) is ValueError:
        return ["BadOption"]
    return ["WRONGTYPE" if "WRONGTYPE" in str(error) else repr(error)]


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
