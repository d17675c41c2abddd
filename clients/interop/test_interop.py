"""The three libraries on one server. Each has a small program that is told what to do, by lines.

read KEY        prints the row. If it is to load, it first prints "loading" and reads the row
invalidate TAG  prints "invalidated"
lock KEY        prints the fencing number once it has the lock, and holds it until the next line
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from local_server import running_server, wait_until

CLIENTS = Path(__file__).parents[1]
LANGUAGES = ["Java", "Node", "Python"]


class Peer:
    def __init__(self, stack, *command):
        self._reader = stack.enter_context(ThreadPoolExecutor(1))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = stack.enter_context(subprocess.Popen(command, encoding="utf-8", **pipes))
        stack.callback(self._process.kill)

    def tell(self, line):
        print(line, file=self._process.stdin, flush=True)

    def says(self):
        return self._reader.submit(self._process.stdout.readline).result(60).strip()

    def ask(self, line):
        self.tell(line)
        return self.says()


@pytest.fixture(scope="module")
def running():
    java = CLIENTS / "java/tests/client/target"
    classpath = f"{java}/test-classes{os.pathsep}{(java / 'classpath').read_text()}"
    commands = [
        ["java", "-cp", classpath, "cacheguard.tests.Peer"],
        ["node", CLIENTS / "node/build/test/peer.js"],
        [sys.executable, "-u", "-X", "utf8", CLIENTS / "interop/peer.py"],
    ]
    with running_server() as server, ExitStack() as stack:
        yield server, [Peer(stack, *command, server.url) for command in commands]


@pytest.fixture(params=LANGUAGES)
def cast(running, request):
    """The server, the library that goes first, and the other two."""
    server, peers = running
    server.send("FLUSHALL")
    first = LANGUAGES.index(request.param)
    return server, peers[first], peers[:first] + peers[first + 1 :]


def start_waiting(server, others):
    for other in others:
        other.tell("read k")
    wait_until(lambda: server.send("CACHE.STATS")[b"waiters"] == len(others))


@pytest.mark.parametrize("row", ["röw😀", "null"])
def test_a_key_that_one_loads_wakes_the_others_waiters(cast, row):
    server, first, others = cast
    assert first.ask("read k") == "loading"
    start_waiting(server, others)
    assert [first.ask(row), *(other.says() for other in others)] == [row] * 3


def test_ones_tag_invalidation_voids_anothers_load(cast):
    _, first, (second, third) = cast
    assert first.ask("read k") == "loading"
    assert second.ask("invalidate rows") == "invalidated"
    assert first.ask("old") == "old"
    assert [third.ask("read k"), third.ask("new"), first.ask("read k")] == ["loading", "new", "new"]


def test_their_locks_exclude_each_other_and_share_their_fences(cast):
    server, first, others = cast
    fences = [int(first.ask("lock job"))]
    for count, other in enumerate(others, 1):
        other.tell("lock job")
        wait_until(lambda count=count: server.send("LOCK.INFO", "job")[b"waiters"] == count)
    for holder, heir in zip([first, *others], others, strict=False):
        holder.tell("release")
        fences.append(int(heir.says()))
    others[-1].tell("release")
    wait_until(lambda: server.send("LOCK.INFO", "job") is None)
    assert fences == sorted(set(fences))
