"""Ways to cache a row. The peers have whatever protection they offer turned on."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cashews
import redis
from dogpile.cache import make_region

import cacheguard
import cacheguard.asyncio

TTL_S = 3600


class Database:
    """One row, which is its own version number. Every process sees it, and counts its queries."""

    def __init__(self, processes: Any) -> None:
        self.version = processes.Value("q", 0)
        self.queries = processes.Value("q", 0)
        self.query_s = processes.Value("d", 0.05)

    def _begin(self) -> int:
        with self.queries.get_lock():
            self.queries.value += 1
        return int(self.version.value)

    def query(self) -> int:
        row = self._begin()
        time.sleep(self.query_s.value)
        return row

    async def query_async(self) -> int:
        row = self._begin()
        await asyncio.sleep(self.query_s.value)
        return row


@dataclass(frozen=True)
class Contender:
    read: Callable[[str], Awaitable[Any]]
    invalidate: Callable[[str], Awaitable[Any]]


def _on_threads(read: Callable[[str], Any], invalidate: Callable[[str], Any]) -> Contender:
    threads, loop = ThreadPoolExecutor(100), asyncio.get_running_loop()
    return Contender(
        lambda key: loop.run_in_executor(threads, read, key),
        lambda key: loop.run_in_executor(threads, invalidate, key),
    )


def plain(url: str, database: Database) -> Contender:
    client = redis.Redis.from_url(url)

    def read(key: str) -> Any:
        row: Any = client.get(key)
        if row is None:
            client.set(key, row := database.query(), ex=TTL_S)
        return row

    return _on_threads(read, client.delete)


def dogpile(url: str, database: Database) -> Contender:
    arguments = {"url": url, "distributed_lock": True, "thread_local_lock": False}
    region = make_region().configure("dogpile.cache.redis", TTL_S, arguments)
    return _on_threads(lambda key: region.get_or_create(key, database.query), region.delete)


def with_cashews(url: str, database: Database) -> Contender:
    cache = cashews.Cache()
    cache.setup(url, max_connections=100)

    @cache(ttl=TTL_S, key="{key}", lock=True)
    async def read(key: str) -> int:
        return await database.query_async()

    return Contender(read, cache.delete)


def blocking(url: str, database: Database) -> Contender:
    redis = cacheguard.Connections(url)
    cache = cacheguard.Cache(redis, ttl_ms=TTL_S * 1000, codec=cacheguard.JSON)
    return _on_threads(lambda key: cache.get_or_load(key, database.query), cache.invalidate)


def awaited(url: str, database: Database) -> Contender:
    redis = cacheguard.asyncio.Connections(url)
    cache = cacheguard.asyncio.Cache(redis, ttl_ms=TTL_S * 1000, codec=cacheguard.JSON)
    return Contender(lambda key: cache.get_or_load(key, database.query_async), cache.invalidate)


CONTENDERS = {
    "`GET` and `SET`": plain,
    "dogpile.cache, distributed lock": dogpile,
    "cashews, `lock=True`": with_cashews,
    "cacheguard": blocking,
    "cacheguard.asyncio": awaited,
}
