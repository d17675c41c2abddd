"""What is logged, and replies and options that are out of the ordinary."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from cacheguard import Cache
from deployment import Deployment
from helpers import broken_query, inspect, no_query, refusal, store_stale
from local_server import wait_until


def test_a_failed_refresh_is_logged_and_keeps_the_value(
    cache: Cache, caplog: pytest.LogCaptureFixture
) -> None:
    store_stale(cache.redis, "k")
    assert cache.get_or_load("k", broken_query) == b"old"
    wait_until(lambda: "the database is down" in caplog.text)
    assert inspect(cache.redis, "k", "retry_ms") > 0
    assert cache.get_or_load("k", no_query) == b"old"


def test_an_unknown_status_is_like_shed(cache: Cache, monkeypatch: pytest.MonkeyPatch) -> None:
    async def send_all(*_: object) -> list[object]:
        return [[b"novel", b"spare", b"token", 7]]

    monkeypatch.setattr(cache.redis._client.router, "send_all", send_all)
    shed = refusal(cache, "k")
    assert (shed.status, shed.fallback, shed.retry_ms) == ("novel", b"spare", 7)


def test_a_refused_fill_still_returns_the_row(
    cache: Cache, servers: Deployment, caplog: pytest.LogCaptureFixture
) -> None:
    with ExitStack() as outage:

        def load() -> bytes:
            outage.enter_context(servers.refusing_writes())
            return b"row"

        assert cache.get_or_load("k", load) == b"row"
    assert "CACHE.SETJ k failed: NOREPLICAS" in caplog.text


def test_bad_options_are_refused(cache: Cache) -> None:
    with pytest.raises(ValueError, match="ttl_ms must be"):
        replace(cache, ttl_ms=0)
    with pytest.raises(ValueError, match="wait_ms must be"):
        replace(cache, wait_ms=-1)
