import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import product

import pytest
from redis.exceptions import ResponseError

from cacheguard import Cache, Connections, Unavailable
from deployment import LONG_MS, Deployment
from helpers import KEYS, Table, broken_query, inspect, no_query, refusal, store_stale, take_lease
from local_server import wait_until


@pytest.mark.parametrize("row", [b"\xff\x00row", b"", None])
def test_a_row_or_its_absence_is_loaded_once(cache: Cache, row: bytes | None) -> None:
    assert cache.get_or_load("k", lambda: row) == row
    assert cache.get_or_load("k", no_query) == row


def test_waiters_share_one_load_and_hold_up_no_hits(
    cache: Cache, servers: Deployment, threads: ThreadPoolExecutor
) -> None:
    cache.redis.send("SET", "{k}other", "hit")
    waiters: list[Future[bytes | None]] = []

    def load() -> bytes:
        waiters.extend(threads.submit(cache.get_or_load, "k", no_query) for _ in range(8))
        wait_until(lambda: servers.calls("cache.getormark") >= 10 and servers.stat("waiters"))
        assert cache.get_or_load("{k}other", no_query) == b"hit"
        return b"row"

    assert cache.get_or_load("k", load) == b"row"
    assert [waiter.result() for waiter in waiters] == [b"row"] * 8


def test_callers_past_max_waiters_queue_in_the_process(
    face, servers: Deployment, redis: Connections, threads: ThreadPoolExecutor
) -> None:
    for key in KEYS:
        take_lease(redis, key)
    limited = face.connect(**servers.address, max_waiters=2)
    cache = face.Cache(limited, ttl_ms=LONG_MS, wait_ms=LONG_MS)
    callers = [threads.submit(cache.get_or_load, key, no_query) for key in KEYS]
    wait_until(lambda: servers.stat("wait") > 2 * len(KEYS))
    assert servers.stat("waiters") == 2
    for key in KEYS:
        redis.send("SET", key, "row")
    assert [caller.result() for caller in callers] == [b"row"] * len(KEYS)


def test_a_wait_may_outlast_the_timeout_of_other_commands(
    face, servers: Deployment, redis: Connections
) -> None:
    take_lease(redis, "k")
    impatient = face.connect(**servers.address, timeout_ms=1_000)
    assert refusal(face.Cache(impatient, ttl_ms=LONG_MS, wait_ms=1_200), "k").status == "wait"


def test_a_stale_value_is_served_while_it_reloads(cache: Cache) -> None:
    store_stale(cache.redis, "k")
    served = threading.Event()

    def load() -> bytes:
        wait_until(served.is_set)
        return b"new"

    assert replace(cache, stale_ms=LONG_MS).get_or_load("k", load) == b"old"
    assert cache.get_or_load("k", no_query) == b"old"
    served.set()
    wait_until(lambda: cache.get_or_load("k", no_query) == b"new")
    assert inspect(cache.redis, "k", "stale_ms") > 0


def test_a_value_near_its_end_is_refreshed_early(cache: Cache) -> None:
    cache.redis.send("SET", "k", "old", "PX", 10 * LONG_MS)
    early = replace(cache, ttl_ms=100 * LONG_MS, refresh_ms=10 * LONG_MS)
    assert early.get_or_load("k", lambda: b"new") == b"old"
    wait_until(lambda: cache.get_or_load("k", no_query) == b"new")


def test_a_failed_refresh_is_logged_and_keeps_the_value(
    cache: Cache, caplog: pytest.LogCaptureFixture
) -> None:
    store_stale(cache.redis, "k")
    assert cache.get_or_load("k", broken_query) == b"old"
    wait_until(lambda: "the database is down" in caplog.text)
    assert inspect(cache.redis, "k", "retry_ms") > 0
    assert cache.get_or_load("k", no_query) == b"old"


def test_a_slow_load_keeps_its_lease(cache: Cache, threads) -> None:
    def load() -> bytes:
        other = threads.submit(refusal, replace(cache, wait_ms=1_500), "k")
        assert other.result().status == "wait"
        return b"row"

    assert replace(cache, lease_ms=1_200).get_or_load("k", load) == b"row"


def test_a_hung_load_gives_its_lease_up(cache: Cache, threads) -> None:
    def hang() -> bytes:
        assert threads.submit(cache.get_or_load, "k", lambda: b"first").result() == b"first"
        return b"late"

    assert replace(cache, lease_ms=150, max_load_ms=200).get_or_load("k", hang) == b"first"
    assert cache.get_or_load("k", no_query) == b"first"


def test_a_failed_load_backs_off(cache: Cache) -> None:
    with pytest.raises(OSError, match="the database is down"):
        cache.get_or_load("k", broken_query)
    shed = refusal(cache, "k")
    assert shed.status == "shed"
    assert 0 < shed.retry_ms <= LONG_MS


def test_a_row_invalidated_during_its_load_is_not_cached(cache: Cache) -> None:
    def load() -> bytes:
        cache.redis.send("CACHE.INVALIDATE", "k")
        return b"outdated"

    assert cache.get_or_load("k", load) == b"outdated"
    assert cache.get_or_load("k", lambda: b"current") == b"current"


def test_shed_carries_the_fallback(cache: Cache, servers: Deployment) -> None:
    servers.send_to_all("CACHE.POLICY", "SET", "k", "RATE", 0, "FALLBACK", "sold out")
    shed = refusal(cache, "k")
    assert (shed.status, shed.fallback) == ("shed", b"sold out")


def test_a_denied_caller_is_refused(cache: Cache, servers: Deployment) -> None:
    servers.send_to_all("CACHE.DENY", "ADD", "scraper")
    assert cache.get_or_load("k", lambda: b"row", caller="shopper") == b"row"
    denied = refusal(cache, "k", caller="scraper")
    assert (denied.status, denied.retry_ms) == ("denied", -1)


def test_an_unknown_status_is_like_shed(cache: Cache, monkeypatch: pytest.MonkeyPatch) -> None:
    async def send_all(*_: object) -> list[object]:
        return [[b"novel", b"spare", b"token", 7]]

    monkeypatch.setattr(cache.redis._client.router, "send_all", send_all)
    shed = refusal(cache, "k")
    assert (shed.status, shed.fallback, shed.retry_ms) == ("novel", b"spare", 7)


@pytest.mark.parametrize(
    ("servers", "error"),
    [
        ("standalone", "READONLY"),  # A cluster's replica redirects instead.
        *product(["standalone", "cluster"], ["MISCONF", "NOREPLICAS", "OOM"]),
    ],
    indirect=["servers"],
)
def test_reads_go_on_when_writes_are_refused(cache: Cache, servers: Deployment, error: str) -> None:
    cache.redis.send("SET", "fresh", "row")
    cache.redis.send("CACHE.SETNULL", "absent")
    store_stale(cache.redis, "stale")
    with servers.refusing_writes(error):
        found = cache.get_or_load_many(["fresh", "absent", "stale"], no_query)
        assert found == {"fresh": b"row", "absent": None, "stale": b"old"}
        with pytest.raises(ResponseError):
            cache.get_or_load("k", no_query)


def test_a_refused_fill_still_returns_the_row(
    cache: Cache, servers: Deployment, caplog: pytest.LogCaptureFixture
) -> None:
    with ExitStack() as outage:

        def load() -> bytes:
            outage.enter_context(servers.refusing_writes("NOREPLICAS"))
            return b"row"

        assert cache.get_or_load("k", load) == b"row"
    assert "CACHE.SETJ k failed: NOREPLICAS" in caplog.text


def gated(cache: Cache, gate_key: str) -> Cache:
    cache.redis.send("CACHE.BF.RESERVE", gate_key, "0.0001", 100)
    cache.redis.send("CACHE.BF.ADD", gate_key, "1")
    cache.redis.send("CACHE.BF.READY", gate_key)
    return replace(cache, gate=lambda key: (gate_key, key.rpartition(":")[2]))


def test_a_gate_stops_made_up_ids(cache: Cache) -> None:
    cache = gated(cache, "{goods}:ids")
    assert cache.get_or_load("{goods}:1", lambda: b"row") == b"row"
    assert cache.get_or_load("{goods}:2", no_query) is None


@pytest.mark.parametrize("servers", ["cluster"], indirect=True)
def test_the_gate_is_skipped_while_its_slot_moves(cache: Cache, servers: Deployment) -> None:
    cache = gated(cache, "{moving}:ids")
    with servers.migrating("{moving}:ids"):
        assert cache.get_or_load("{moving}:1", lambda: b"row") == b"row"
        assert cache.get_or_load("{moving}:1", no_query) == b"row"


@pytest.mark.parametrize("servers", ["cluster"], indirect=True)
def test_a_waiter_follows_its_key_to_another_node(
    cache: Cache, servers: Deployment, threads: ThreadPoolExecutor
) -> None:
    token = take_lease(cache.redis, "roaming")
    waiter = threads.submit(cache.get_or_load, "roaming", no_query)
    with servers.migrating("roaming"):
        wait_until(lambda: servers.stat("waiters") == 1)
    cache.redis.send("CACHE.SETJ", "roaming", "row", "PERSIST", "TOKEN", token)
    assert waiter.result() == b"row"


def test_a_batch_is_one_query_and_one_load(cache: Cache, servers: Deployment) -> None:
    servers.send_to_all("CACHE.POLICY", "SET", "goods:", "CONCURRENT", 1)
    cache.redis.send("SET", "goods:1", "goods:1")
    store_stale(cache.redis, "goods:2")
    table = Table()
    expected = {key: key.encode() for key in KEYS} | {"goods:0": None}
    assert cache.get_or_load_many(KEYS + KEYS, table) == expected
    assert table.queries == [[key for key in KEYS if key != "goods:1"]]
    assert cache.get_or_load_many(KEYS, no_query) == expected
    assert cache.get_or_load_many([], no_query) == {}


def test_a_batch_fills_its_own_leases_before_it_waits(
    cache: Cache, servers: Deployment, threads: ThreadPoolExecutor
) -> None:
    take_lease(cache.redis, "goods:1")
    batch = threads.submit(cache.get_or_load_many, ["goods:1", "goods:2"], Table())
    wait_until(lambda: servers.stat("waiters") == 1)
    assert cache.redis.send("GET", "goods:2") == b"goods:2"
    cache.redis.send("SET", "goods:1", "theirs")
    assert batch.result() == {"goods:1": b"theirs", "goods:2": b"goods:2"}


def test_a_batch_that_queued_for_a_permit_is_still_one_query(
    cache: Cache, servers: Deployment, threads: ThreadPoolExecutor
) -> None:
    servers.send_to_all("CACHE.POLICY", "SET", "{q}", "CONCURRENT", 1)
    token = take_lease(cache.redis, "{q}busy")
    keys, table = ["{q}1", "{q}2", "{q}3"], Table()
    batch = threads.submit(cache.get_or_load_many, keys, table)
    wait_until(lambda: servers.stat("waiters") == 1)
    cache.redis.send("CACHE.ABORT", "{q}busy", token)
    assert batch.result() == {key: key.encode() for key in keys}
    assert table.queries == [keys]


def test_a_batch_reports_each_shed_key(cache: Cache, servers: Deployment) -> None:
    servers.send_to_all("CACHE.POLICY", "SET", "goods:1", "RATE", 0)
    found = cache.get_or_load_many(["goods:1", "goods:2"], Table())
    assert isinstance(found["goods:1"], Unavailable)
    assert found["goods:2"] == b"goods:2"


def test_a_failed_batch_aborts_every_lease(cache: Cache) -> None:
    with pytest.raises(OSError, match="the database is down"):
        cache.get_or_load_many(KEYS, broken_query)
    assert {inspect(cache.redis, key, "state") for key in KEYS} == {b"backoff"}


def test_a_key_of_the_wrong_type_strands_no_lease(cache: Cache) -> None:
    cache.redis.send("LPUSH", "goods:1", "item")
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        cache.get_or_load_many(["goods:1", "goods:2"], Table())
    assert inspect(cache.redis, "goods:2", "state") == b"fresh"


def test_bad_options_are_refused(cache: Cache) -> None:
    with pytest.raises(ValueError, match="ttl_ms must be"):
        replace(cache, ttl_ms=0)
    with pytest.raises(ValueError, match="wait_ms must be"):
        replace(cache, wait_ms=-1)
