"""Gates that the library keeps built."""

import threading
from dataclasses import replace

from helpers import no_query
from local_server import wait_until


def test_a_gate_is_built_once_and_again_after_a_flush(face, cache, servers):
    listings = []

    def list_ids():
        listings.append(True)
        return range(2_500)

    processes = [face.connect(**servers.address) for _ in range(3)]
    gates = [face.Gate(each, "ids", list_ids, expected_ids=100_000) for each in processes]
    cache = replace(cache, gate=gates[0])
    for builds in (1, 2):
        wait_until(gates[0].is_ready)
        assert cache.get_or_load("goods:2499", lambda: b"row") == b"row"
        assert cache.get_or_load("goods:made-up", no_query) is None
        assert len(listings) == builds
        servers.send_to_all("FLUSHALL")


def test_an_id_that_is_committed_during_a_build_is_not_missed(face, cache, servers):
    listed, committed = threading.Event(), threading.Event()

    def list_ids():
        listed.set()
        wait_until(committed.is_set)
        return [1]

    gate = face.Gate(cache.redis, "ids", list_ids, expected_ids=1_000)
    cache = replace(cache, gate=gate)
    wait_until(listed.is_set)
    assert cache.get_or_load("goods:1", lambda: b"row") == b"row"
    with gate.adding(2):
        servers.send_to_all("FLUSHALL")
    committed.set()
    wait_until(gate.is_ready)
    assert cache.get_or_load("goods:1", lambda: b"row") == b"row"
    assert cache.get_or_load("goods:2", lambda: b"row") == b"row"


def test_a_listing_of_rows_in_place_of_ids_hides_nothing(face, cache, caplog):
    gate = face.Gate(cache.redis, "ids", lambda: [(1,)], expected_ids=1_000)
    wait_until(lambda: "an id must be" in caplog.text)
    assert replace(cache, gate=gate).get_or_load("goods:1", lambda: b"row") == b"row"
