"""Steps as Django runs them: each request on a thread of its own, between its two signals."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.core.cache import cache
from django.core.signals import request_finished, request_started
from django.db import transaction

HOUR = 3600


def as_request(step):
    request_started.send(sender=None)
    try:
        return step()
    finally:
        request_finished.send(sender=None)


def request(step):
    # An age is rounded up, and mustn't reach back over what the test did before.
    time.sleep(0.003)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(as_request, step).result()


def requests(count, step):
    time.sleep(0.003)
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda number: as_request(lambda: step(number)), range(count)))


@contextmanager
def rolled_back(alias="default"):
    with transaction.atomic(alias):
        yield
        transaction.set_rollback(True, alias)


def by_hand(key, query):
    row = cache.get(key)
    if row is None:
        row = query()
        cache.set(key, row, HOUR)
    return row


def declared(key, query):
    return cache.get_or_set(key, query, HOUR)


def lasts(server, key):
    """A suspect value has at most 100 ms."""
    left_ms = server.send("PTTL", f":1:{key}")
    return left_ms == -1 or left_ms > 100
