"""Transactions and pools on real databases. Each test runs beside the stock back ends."""

import threading
from contextlib import suppress

import django
import pytest
from django.core.cache import cache
from django.db import OperationalError, connections, transaction
from django.template import engines
from django.test import TestCase

from helpers import no_query
from local_server import wait_until
from work import HOUR, by_hand, declared, lasts, request, requests, rolled_back

each_read = pytest.mark.parametrize("read", [declared, by_hand])


class Table:
    def __init__(self, alias):
        self.alias, self.queries = alias, 0
        self.run("DROP TABLE IF EXISTS item")
        self.run("CREATE TABLE item (id integer PRIMARY KEY, name text)")
        self.run("INSERT INTO item VALUES (1, 'old')")
        connections[alias].close()

    def run(self, sql, *params):
        with connections[self.alias].cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchone()[0] if cursor.description else None

    def name(self):
        self.queries += 1
        return self.run("SELECT name FROM item")

    def rename(self, name="new"):
        self.run("UPDATE item SET name = %s", name)

    def atomic(self):
        return transaction.atomic(self.alias)


@pytest.fixture(params=["postgresql", "mysql"])
def table(request, add_alias, any_side):
    any_side.cache()
    options = {"isolation_level": 3 if request.param == "postgresql" else "repeatable read"}
    return Table(add_alias(request.getfixturevalue(request.param) | {"OPTIONS": options}))


def in_atomic(table, step):
    def work():
        with table.atomic():
            return step()

    return request(work)


@pytest.mark.skipif(django.VERSION < (5, 1), reason="it has no pool")
@each_read
def test_waiters_that_hold_a_whole_pool_starve_no_loader(any_side, postgresql, add_alias, read):
    any_side.cache()
    pool = {"min_size": 4, "max_size": 4, "timeout": 20}
    table = Table(add_alias(postgresql | {"OPTIONS": {"pool": pool}}))
    request(lambda: read("item:1", table.name))
    full, table.queries = threading.Barrier(5), 0

    def query():
        table.run("SELECT pg_sleep(0.02)")
        return table.name()

    def step(number):
        if number == 4:
            return read("item:2", lambda: (full.wait(), query())[1])
        with table.atomic():
            table.run("SELECT 1")
            full.wait()
            return read("item:2", query)

    assert requests(5, step) == ["old"] * 5
    assert any_side.is_stock or table.queries < 5


def test_a_caller_that_holds_a_row_lock_does_not_wait(any_side, table, threads):
    any_side.cache(CACHEGUARD={"wait_ms": 30_000})
    begun = threading.Event()

    def locking():
        begun.set()
        with table.atomic():
            return table.run("SELECT name FROM item FOR UPDATE")

    def step():
        table.run("SELECT name FROM item FOR UPDATE")
        other = threads.submit(request, lambda: declared("k", locking))
        begun.wait()
        return declared("k", table.name), other

    own, other = in_atomic(table, step)
    assert own == other.result() == "old"


def fragment(key, query):
    source = "{% load cache %}{% cache 3600 part %}{{ row }}{% endcache %}"
    return engines["django"].from_string(source).render({"row": query()})


@pytest.mark.parametrize("read", [declared, fragment])
def test_a_row_from_an_old_snapshot_does_not_stay(any_side, table, server, read):
    def write():
        table.rename()
        cache.delete_many(["k", "template.cache.part.d41d8cd98f00b204e9800998ecf8427e"])

    def step():
        table.name()
        request(write)
        return read("k", table.name)

    assert in_atomic(table, step) == "old"
    left = [server.send("PTTL", key) for key in server.send("KEYS", "*")]
    assert any(ms > 100 for ms in left) == any_side.is_stock


@pytest.mark.parametrize("commits", [True, False])
def test_only_its_writer_sees_a_row_before_the_commit(any_side, table, commits):
    def step():
        with table.atomic() if commits else rolled_back(table.alias):
            table.rename()
            assert declared("k", table.name) == declared("k", no_query) == "new"
            assert declared("outer", lambda: declared("k", no_query)) == cache.get("k") == "new"
            return request(lambda: cache.get_many(["k", "outer"]))

    assert len(request(step)) == (2 if any_side.is_stock else 0)
    assert len(cache.get_many(["k", "outer"])) == (2 if any_side.is_stock or commits else 0)


def test_what_a_savepoint_took_back_is_not_cached(any_side, table):
    def step():
        with rolled_back(table.alias):
            table.rename("undone")
            declared("k", table.name)
        return declared("k", table.name)

    assert in_atomic(table, step) == cache.get("k") == ("undone" if any_side.is_stock else "old")


def test_a_loader_may_make_its_own_row(table):
    assert in_atomic(table, lambda: declared("k", lambda: table.rename() or table.name())) == "new"
    assert cache.get("k") == "new"


@each_read
def test_a_delete_inside_atomic_outlasts_a_refill_and_its_writer(any_side, table, server, read):
    def step():
        table.rename()
        cache.delete("k")
        assert request(lambda: read("k", table.name)) == "old"
        return kept_changes(server)

    assert in_atomic(table, step) == (not any_side.is_stock)
    assert (cache.get("k"), kept_changes(server)) == ("old" if any_side.is_stock else None, 0)


def kept_changes(server):
    return server.client.info("cacheguard")["cacheguard_kept_changes"]


def test_a_transaction_queries_once_for_what_it_has_deleted(table):
    def step():
        table.rename()
        cache.delete("k")
        return {declared("k", table.name) for _ in range(20)}

    assert in_atomic(table, step) == {"new"}
    assert table.queries < 3


def test_counters_tokens_and_codes_outlast_a_rollback(table, server):
    def step():
        with rolled_back(table.alias):
            table.rename()
            cache.set("failures", cache.get("failures", 0) + 1, HOUR)
            cache.get_or_set("visits", lambda: 0, HOUR)
            cache.incr("visits")
            cache.delete_many(["token", "code"])
            cache.set("code", "1234", HOUR)
            assert declared("code", no_query) == "1234"
            return declared("token", lambda: "secret"), request(lambda: cache.get("token"))

    assert [request(step) for _ in range(2)] == [("secret", "secret")] * 2
    assert cache.get_many(["failures", "visits"]) == {"failures": 2, "visits": 2}
    assert all(lasts(server, key) for key in ("failures", "visits", "token", "code"))


@pytest.mark.parametrize("commits", [True, False])
def test_a_transaction_can_count_on_and_touch_what_it_has_loaded(any_side, table, server, commits):
    def step():
        with table.atomic() if commits else rolled_back(table.alias):
            table.rename()
            for key in ("count", "touched"):
                cache.get_or_set(key, lambda: table.run("SELECT count(*) FROM item"), 10)
            table.rename()
            return "count" in cache, cache.incr("count"), cache.touch("touched", HOUR)

    assert request(step) == (True, 2, True)
    assert cache.get("count") == 2
    assert (server.send("TTL", ":1:touched") > 10) == (commits or any_side.is_stock)


def test_a_query_that_fails_once_can_be_retried(table):
    def broken():
        raise OperationalError

    with suppress(OperationalError):
        request(lambda: declared("k", broken))
    assert requests(4, lambda _: declared("k", table.name)) == ["old"] * 4


def test_the_unit_ends_with_the_last_alias(any_side, table):
    def step():
        with table.atomic():
            table.rename()
            with transaction.atomic():
                connections["default"].cursor().execute("SELECT 1")
                cache.delete("k")
            request(lambda: declared("k", table.name))

    request(step)
    assert cache.get("k") == ("old" if any_side.is_stock else None)


def test_a_connection_that_is_lost_ends_its_transaction(any_side, table, server):
    def step():
        with suppress(Exception), table.atomic():
            table.rename("undone")
            cache.delete("other")
            declared("k", table.name)
            connections[table.alias].close()

    request(step)
    wait_until(lambda: kept_changes(server) == 0)
    assert cache.get("k") == ("undone" if any_side.is_stock else None)


def test_a_test_cases_own_transaction_is_none(table):
    class Case(TestCase):
        databases = frozenset([table.alias])

    atomics = Case._enter_atomics()
    try:
        table.rename()
        declared("k", table.name)
        table.rename("later")
        assert declared("k", no_query) == "new"
    finally:
        Case._rollback_atomics(atomics)


def test_what_it_has_loaded_outlasts_its_later_writes(table):
    def step():
        table.rename()
        cache.delete("deleted")
        for key in ("code", "count", "deleted"):
            declared(key, lambda: table.run("SELECT count(*) FROM item"))
        table.rename()
        return cache.get("count"), cache.incr("count"), cache.incr("deleted")

    assert in_atomic(table, step) == (1, 2, 2)
    assert cache.get_many(["code", "count", "deleted"]) == {"code": 1, "count": 2, "deleted": 2}


def test_a_clear_outlasts_a_refill_and_spares_what_its_transaction_sets(any_side, table):
    clears = [cache.clear, *([lambda: cache.delete_pattern("k*")] * hasattr(cache, "keys"))]
    for clear in clears:

        def step(clear=clear):
            table.rename()
            clear()
            request(lambda: declared("k", table.name))
            cache.set("kept", "code", HOUR)

        in_atomic(table, step)
        assert ("k" in cache, cache.get("kept")) == (any_side.is_stock, "code")
        cache.delete("k")


def test_a_delete_counts_after_an_add_that_was_no_locks(any_side, table):
    def step():
        cache.get_or_set("k", "old")
        assert not cache.add("k", "other")
        table.rename()
        cache.delete("k")
        request(lambda: declared("k", table.name))

    in_atomic(table, step)
    assert ("k" in cache) == any_side.is_stock


def test_a_counter_can_be_begun_after_its_delete(table):
    def step():
        cache.delete("count")
        with pytest.raises(ValueError, match="not found"):
            cache.incr("count")
        cache.set("count", cache.get("count", 0) + 1, HOUR)

    in_atomic(table, step)
    assert cache.get("count") == 1


def test_a_transaction_without_atomic_ends_too(table, server):
    def step():
        transaction.set_autocommit(False, table.alias)
        cache.delete("other")
        transaction.set_autocommit(True, table.alias)
        declared("k", table.name)
        return request(lambda: cache.get("k")), kept_changes(server)

    assert request(step) == ("old", 0)


def test_a_script_can_delete_a_key_and_load_it_again(table, server):
    for _ in range(20):
        cache.delete("k")
        declared("k", table.name)
        assert lasts(server, "k")
