from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheguard import Connections, LockBusy, LockLost, hold_lock
from deployment import LONG_MS, Deployment
from local_server import wait_until


def take_turn(redis: Connections, key: str, wait_ms: int) -> int:
    with hold_lock(redis, key, wait_ms=wait_ms) as lock:
        return lock.fence


def test_a_waiter_gets_the_lock_next_with_a_higher_fence(
    redis: Connections, threads: ThreadPoolExecutor
) -> None:
    with hold_lock(redis, "job") as lock:
        with pytest.raises(LockBusy):
            take_turn(redis, "job", 0)
        waiter = threads.submit(take_turn, redis, "job", LONG_MS)
        wait_until(lambda: redis.send("LOCK.INFO", "job")[b"waiters"] == 1)
    assert waiter.result() > lock.fence
    assert redis.send("LOCK.INFO", "job") is None


def test_a_lock_outlives_its_ttl(redis: Connections) -> None:
    with hold_lock(redis, "job", ttl_ms=2_000) as lock, pytest.raises(LockBusy):
        take_turn(redis, "job", 2_500)
    assert not lock.lost.is_set()


def test_failed_work_releases_the_lock(redis: Connections) -> None:
    with pytest.raises(OSError, match="disk full"), hold_lock(redis, "job"):
        raise OSError("disk full")
    assert redis.send("LOCK.INFO", "job") is None


def test_the_holder_hears_that_the_lock_was_taken(redis: Connections) -> None:
    def work() -> None:
        with hold_lock(redis, "job", ttl_ms=2_000) as lock:
            redis.send("SET", "job", "another owner")
            wait_until(lock.lost.is_set)

    with pytest.raises(LockLost):
        work()
    assert redis.send("GET", "job") == b"another owner"


def test_a_loss_since_the_last_renewal_is_reported(redis: Connections) -> None:
    with pytest.raises(LockLost), hold_lock(redis, "job", ttl_ms=LONG_MS):
        redis.send("DEL", "job")


def test_the_holder_hears_when_renewals_hang(redis: Connections, servers: Deployment) -> None:
    def work() -> None:
        with hold_lock(redis, "job", ttl_ms=1_000) as lock:
            servers.send_to_all("CLIENT", "PAUSE", LONG_MS, "WRITE")
            try:
                wait_until(lock.lost.is_set, seconds=LONG_MS / 2000)
            finally:
                servers.send_to_all("CLIENT", "UNPAUSE")

    with pytest.raises(LockLost):
        work()
