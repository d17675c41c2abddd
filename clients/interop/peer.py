"""The Python side of test_interop.py, which describes what it is told."""

import sys

from cacheguard import TEXT, Cache, Connections, current_load, hold_lock


def load():
    current_load().tag("rows")
    print("loading")
    row = input()
    return None if row == "null" else row


with Connections(sys.argv[1], max_wait_ms=60_000) as redis:
    cache = Cache(redis, ttl_ms=60_000, wait_ms=60_000, codec=TEXT)
    for order, name in map(str.split, sys.stdin):
        if order == "read":
            print(cache.get_or_load(name, load) or "null")
        elif order == "invalidate":
            cache.invalidate_tag(name)
            print("invalidated")
        else:
            with hold_lock(redis, name, wait_ms=60_000) as lock:
                print(lock.fence)
                input()
