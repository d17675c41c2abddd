"""Whole processes: their first request or task, their checks, and servers without the module."""

import subprocess
import sys
from pathlib import Path

import pytest
from django.core.cache import cache
from django.db import transaction

from helpers import no_query
from local_server import running_server, wait_until
from local_site import ASGI, WSGI, running_site
from work import by_hand, declared, lasts, request

FIRST_USE = Path(__file__).parents[1] / "apps/first_use.py"


def start(how, url):
    return subprocess.run([sys.executable, FIRST_USE, how, url], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("how", ["wsgi", "asgi", "celery"])
def test_the_first_work_of_a_process_is_protected_like_its_second(server, how):
    assert start(how, server.url).stdout.split() == ["protected"] * 2


def test_the_check_says_what_is_protected_and_why_not(server):
    text = start("check", server.url).stdout
    assert "(cacheguard.I001) The cache 'default' is protected." in text
    assert "(cacheguard.I002) The cache 'memory' is not protected" in text
    assert "(cacheguard.W001) The cache 'text' is not protected, since decode_responses" in text


@pytest.mark.parametrize("has_module", [False, True], ids=["missing", "no plain commands"])
def test_without_the_module_it_is_the_stock_back_end(any_side, caplog, has_module):
    with running_server(module=has_module) as server:
        if has_module:
            server.send("CONFIG", "SET", "cacheguard.plain-commands", "no")
        any_side.cache(LOCATION=server.url)

        def step():
            with transaction.atomic():
                cache.delete("k")
                return declared("k", lambda: "row"), by_hand("k", no_query), by_hand("j", int)

        assert request(step) == ("row", "row", 0)
        assert lasts(server, "k")
        assert cache.clear() is not False
        assert server.send("DBSIZE") == 0
    assert caplog.text.count("cacheguard is off") == (not any_side.is_stock)


@pytest.mark.parametrize(
    ("command", "backend", "kind"),
    [
        (WSGI, "CacheguardCache", "postgresql"),
        (ASGI, "CacheguardRedisCache", "postgresql"),
        (WSGI, "CacheguardRedisCache", "mysql"),
        (ASGI, "CacheguardCache", "mysql"),
    ],
)
def test_a_busy_site_fails_no_request_and_keeps_no_old_row(request, server, command, backend, kind):
    database = request.getfixturevalue(kind)
    with running_site(command, f"cacheguard.django.{backend}", server.url, database) as site:
        wait_until(lambda: site.fetch("/reset/3") is not None)
        for style in ("get_or_set", "by_hand"):
            traffic = site.serve(style, rows=3, count=300, per_second=10_000, seed=1)
            assert (traffic.failed, traffic.old_rows) == (0, 0)
            assert traffic.queries > 0
