"""Functions whose results are cached."""

import asyncio
import datetime
import enum
import functools
import inspect
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from decimal import Decimal

import pytest
from django.utils.datastructures import MultiValueDict
from starlette.datastructures import QueryParams

from cacheguard import JSON, Cache, Connections, current_load
from deployment import LONG_MS

CALLS = []


@pytest.fixture
def cache(server):
    with Connections(server.url) as redis:
        yield Cache(redis, ttl_ms=LONG_MS, codec=JSON)


def test_a_call_is_cached_however_its_arguments_are_passed(cache):
    @cache.cached
    def price(id, currency="EUR"):
        """The price."""
        CALLS.append((id, currency))
        return [id, currency] if id else None

    assert price(1) == price(id=1) == price(1, currency="EUR") == [1, "EUR"]
    assert price(0) is price(0) is None
    price.invalidate(id=1)
    assert price(1) == [1, "EUR"]
    assert CALLS == [(1, "EUR"), (0, "EUR"), (1, "EUR")]
    assert (price.__doc__, price.key(1)) == (
        "The price.",
        f"{__name__}.{price.__qualname__}:1,'EUR'",
    )


def test_an_async_function_is_loaded_once_for_many_tasks(cache, server):
    @cache.cached("goods:{id}", ttl_ms=100 * LONG_MS)
    async def goods(id, session):
        current_load().tag("goods")
        await asyncio.sleep(0.01)
        return {"id": id}

    async def main():
        assert await asyncio.gather(*(goods(7, object()) for _ in range(50))) == [{"id": 7}] * 50
        assert server.send("PTTL", "goods:7") > 89 * LONG_MS
        await goods.invalidate(7, None)

    assert inspect.iscoroutinefunction(goods)
    asyncio.run(main())
    assert (cache.stats.loads, server.send("EXISTS", "goods:7")) == (1, 0)


def test_a_method_takes_a_template_or_a_function(cache):
    @dataclass
    class Shop:
        name: str

        @cache.cached("{{shops}}:{self.name}:{id}")
        def stock(self, id):
            return f"{self.name} {id}"

        @cache.cached(key=lambda self: self.name.upper())
        def owner(self):
            return self.name

    assert [Shop(name).stock(1) for name in "ab"] == ["a 1", "b 1"]
    assert Shop.stock.key(Shop("a"), 1) == "{shops}:a:1"
    assert (Shop("a").owner(), Shop.owner.key(Shop("a"))) == ("a", "A")


class Colour(enum.Flag):
    RED = 1
    BLUE = 2


def test_different_arguments_never_share_a_key(cache):
    @cache.cached
    def find(*args, **kwargs):
        pass

    values = [1, "1", b"1", 1.0, True, None, "None", Decimal(1), [1], {1}, {1: 1}, [[1, 1]], "1,1"]
    values += [Colour.RED, Colour.RED | Colour.BLUE, Colour(0), datetime.date(2020, 1, 1)]
    values += ["2020-01-01", "x" * 500, "x" * 501, "{a}", "{a}b"]
    values += [namedtuple(name, "id")(1) for name in ("User", "Order")]
    values += [OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)]
    keys = [find.key(value) for value in values] + [find.key(1, 1), find.key(a=1), find.key()]
    assert len(set(keys)) == len(keys)
    assert max(map(len, keys)) < 300
    assert find.key(a={2, 1}, b=2) == find.key(b=2, a={1, 2})


def test_what_cant_make_a_key_is_refused(cache):
    def find(session):
        pass

    with pytest.raises(TypeError, match="session holds a object"):
        cache.cached(find)(object())
    with pytest.raises(ValueError, match=r"has \{id\}"):
        cache.cached("goods:{id}")(find)
    for shared_name in (lambda: 1, cache.check):
        with pytest.raises(TypeError, match="key template"):
            cache.cached(shared_name)


def test_an_argument_that_holds_more_than_it_shows_is_refused(cache):
    @cache.cached
    def find(query):
        pass

    class Name(str):
        pass

    name = Name("goods")
    name.tenant = 1
    for query in (MultiValueDict({"id": [1, 2]}), QueryParams("id=1&id=2"), name):
        with pytest.raises(TypeError, match="can't be part of a key"):
            find(query)


def test_functions_that_share_a_name_never_share_a_key(cache):
    def finder(tenant):
        def find(id):
            return [tenant, id]

        return find

    def within(tenant, function):
        return functools.wraps(function)(lambda *args: [tenant, function(*args)])

    def find(id):
        return id

    class Shop:
        stock = within("", find)

    assert cache.cached(within("one", find))(1) == ["one", 1]
    for twin in (finder("one"), within("two", find), Shop().stock):
        with pytest.raises(TypeError, match="key template"):
            cache.cached(twin)
    assert cache.cached("one:{id}")(finder("one"))(1) == ["one", 1]


def test_the_blocking_api_refuses_an_async_loader(cache):
    with pytest.raises(TypeError, match=r"cacheguard\.asyncio"):
        cache.get_or_load("k", lambda: asyncio.sleep(0))
