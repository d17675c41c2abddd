"""The types that a user's checker sees. mypy checks this file, and nothing runs it."""

from typing import assert_type

import cacheguard.asyncio
from cacheguard import TEXT, Cache, Connections, Delivery, Unavailable


def blocking(redis: Connections) -> None:
    assert_type(Cache(redis, ttl_ms=1).get_or_load("k", lambda: b""), bytes | None)
    names = Cache(redis, ttl_ms=1, codec=TEXT)
    assert_type(names.get_or_load_many(["k"], lambda _: {})["k"], str | Unavailable | None)

    @names.cached("name:{id}")
    def name(id: int) -> str:
        return ""

    assert_type(name(1), str)
    assert_type(name.invalidate(1), Delivery)

    class Shop:
        @names.cached("stock:{id}")
        def stock(self, id: int) -> str:
            return ""

    assert_type(Shop().stock(1), str)
    assert_type(Shop.stock.invalidate(Shop(), 1), Delivery)


async def on_a_loop(redis: cacheguard.asyncio.Connections) -> None:
    names = cacheguard.asyncio.Cache(redis, ttl_ms=1, codec=TEXT)

    @names.cached
    async def name(id: int) -> str:
        return ""

    assert_type(await name(1), str)
    assert_type(await name.invalidate(1), Delivery)
    assert_type(await names.get_or_load("k", lambda: name(1)), str | None)
