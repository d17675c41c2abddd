"""Hand-written `get`, query and `set`, Django's own included."""

import asyncio
import threading

import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.contrib.sessions.backends import cached_db
from django.contrib.sessions.models import Session
from django.core.cache import cache
from django.core.signals import request_finished, request_started
from django.db import connections, transaction
from django.http import HttpResponse
from django.test import RequestFactory, override_settings
from django.views.decorators.cache import cache_page

from cacheguard.django import task
from local_server import wait_until
from work import HOUR, by_hand, lasts, request, requests


def old_row(key):
    request(lambda: cache.delete(key))
    return "old"


def waits(server):
    return server.client.info("cacheguard")["cacheguard_wait"]


def test_a_set_cannot_undo_a_delete(any_side, server):
    any_side.cache()

    def many(keys):
        assert cache.get_many(keys) == {}
        cache.set_many({keys[0]: old_row(keys[0]), keys[1]: "kept", "unread": "kept"}, HOUR)

    # The second of each has a shape that was learned.
    for number in "12":
        request(lambda key=f"user:{number}": by_hand(key, lambda: old_row(key)))
        request(lambda keys=(f"page:{number}", f"line:{number}"): many(keys))
        assert lasts(server, f"user:{number}") == lasts(server, f"page:{number}")
        assert lasts(server, f"user:{number}") == any_side.is_stock
        assert lasts(server, f"line:{number}")
    assert HOUR - 60 < server.send("TTL", ":1:line:2") <= server.send("TTL", ":1:unread") <= HOUR


def test_nor_can_it_in_a_declared_task(any_side, server):
    any_side.cache()

    for key in ("user:1", "user:2"):
        with task():
            with task():
                assert cache.get(key) is None
            cache.set(key, old_row(key), HOUR)
    assert lasts(server, "user:1") == lasts(server, "user:2") == any_side.is_stock


def test_nor_can_it_under_asgi(any_side, server):
    any_side.cache()

    async def serve():
        async with ThreadSensitiveContext():
            await sync_to_async(request_started.send)(sender=None)
            assert (await cache.aget("threaded"), cache.get("on-the-loop")) == (None, None)
            await cache.aset("threaded", old_row("threaded"), HOUR)
            cache.set("on-the-loop", old_row("on-the-loop"), HOUR)
            await sync_to_async(request_finished.send)(sender=None)

    asyncio.run(serve())
    assert lasts(server, "threaded") == lasts(server, "on-the-loop") == any_side.is_stock


@pytest.mark.parametrize("kind", ["learned", "page"])
def test_others_wait_for_a_key_that_is_usually_set(any_side, server, kind):
    any_side.cache()
    queries = []

    def query():
        queries.append(1)
        wait_until(lambda: len(queries) + waits(server) >= 12)
        return "row"

    page = cache_page(HOUR)(lambda _: HttpResponse(query()))
    if kind == "page":
        rows = requests(12, lambda _: page(RequestFactory().get("/")).content.decode())
    else:
        request(lambda: by_hand("goods:1", lambda: "row"))
        rows = requests(12, lambda _: by_hand("goods:2", query))
    assert rows == ["row"] * 12
    assert (len(queries) == 12) == any_side.is_stock


def test_a_key_that_is_never_set_takes_no_lease(any_side, server):
    any_side.cache()
    request(lambda: [cache.get(f"banned:{number}") for number in range(3)])
    assert server.send("DBSIZE") == 0


def test_a_lock_that_transactions_release_has_one_holder(any_side):
    any_side.cache()
    holders = threading.Semaphore(1)

    def turns(_):
        for _ in range(20):
            with transaction.atomic():
                wait_until(lambda: cache.add("lock", "held", HOUR))
                assert holders.acquire(blocking=False)
                holders.release()
                assert cache.delete("lock")

    requests(4, turns)


def test_a_set_after_the_requests_own_delete_or_clear_stays(any_side, server):
    any_side.cache()
    for remove in (lambda: cache.delete("code"), cache.clear):

        def step(remove=remove):
            with transaction.atomic():
                cache.get("code")
                remove()
                cache.set("code", "1234", HOUR)

        server.send("FLUSHALL")
        request(step)
        assert lasts(server, "code")


def test_a_session_does_not_come_back_after_a_logout(any_side, server, postgresql, add_alias):
    any_side.cache()
    alias = add_alias(dict(postgresql))

    class Router:
        db_for_read = db_for_write = staticmethod(lambda *_, **__: alias)

    class Slow(cached_db.SessionStore):
        key_salt = cached_db.SessionStore().key_salt

        def _get_session_from_db(self):
            found = super()._get_session_from_db()
            request(cached_db.SessionStore(self.session_key).flush)
            return found

    with override_settings(DATABASE_ROUTERS=[Router()]):
        with connections[alias].schema_editor() as editor:
            editor.execute("DROP TABLE IF EXISTS django_session")
            editor.create_model(Session)
        session = cached_db.SessionStore()
        session["user"] = 1
        session.save()
        server.send("FLUSHALL")
        assert request(lambda: Slow(session.session_key)["user"]) == 1
    assert lasts(server, session.cache_key) == any_side.is_stock


def test_async_to_sync_opens_no_connection_for_each_call(any_side, server):
    own = any_side.cache()

    def opened(keys):
        for key in keys:
            assert async_to_sync(own.aget_or_set)(key, lambda: 1) == 1
        return server.client.info("stats")["total_connections_received"]

    assert opened("ab") + 2 >= opened("cdefghij")
