from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheguard import Connections, LockBusy, LockLost
from deployment import LONG_MS, Deployment
from local_server import wait_until


def take_turn(face, redis: Connections, key: str, wait_ms: int) -> int:
    with face.hold_lock(redis, key, wait_ms=wait_ms) as lock:
        return lock.fence


def test_a_waiter_gets_the_lock_next_with_a_higher_fence(
    face, redis: Connections, threads: ThreadPoolExecutor
) -> None:
    with face.hold_lock(redis, "job") as lock:
        with pytest.raises(LockBusy):
            take_turn(face, redis, "job", 0)
        waiter = threads.submit(take_turn, face, redis, "job", LONG_MS)
        wait_until(lambda: redis.send("LOCK.INFO", "job")[b"waiters"] == 1)
    assert waiter.result() > lock.fence
    assert redis.send("LOCK.INFO", "job") is None


def test_a_lock_outlives_its_ttl(face, redis: Connections) -> None:
    with face.hold_lock(redis, "job", ttl_ms=1_200) as lock, pytest.raises(LockBusy):
        take_turn(face, redis, "job", 1_500)
    assert not lock.lost.is_set()


def test_failed_work_releases_the_lock(face, redis: Connections) -> None:
    with pytest.raises(OSError, match="disk full"), face.hold_lock(redis, "job"):
        raise OSError("disk full")
    assert redis.send("LOCK.INFO", "job") is None


def test_the_holder_hears_that_the_lock_was_taken(face, redis: Connections) -> None:
    def work() -> None:
        with face.hold_lock(redis, "job", ttl_ms=1_200) as lock:
            redis.send("SET", "job", "another owner")
            wait_until(lock.lost.is_set)

    with pytest.raises(LockLost):
        work()
    assert redis.send("GET", "job") == b"another owner"


def test_a_loss_since_the_last_renewal_is_reported(face, redis: Connections) -> None:
    with pytest.raises(LockLost), face.hold_lock(redis, "job", ttl_ms=LONG_MS):
        redis.send("DEL", "job")


def test_the_holder_hears_when_renewals_hang(face, redis: Connections, servers: Deployment) -> None:
    def work() -> None:
        with face.hold_lock(redis, "job", ttl_ms=1_000) as lock:
            servers.send_to_all("CLIENT", "PAUSE", LONG_MS, "WRITE")
            try:
                wait_until(lock.lost.is_set, seconds=LONG_MS / 2000)
            finally:
                servers.send_to_all("CLIENT", "UNPAUSE")

    with pytest.raises(LockLost):
        work()


def test_a_reentrant_lock_lets_in_only_its_own_holder(face, redis, threads):
    with face.hold_lock(redis, "job") as outer:
        with face.hold_lock(redis, "job", reentrant=True) as inner:
            assert inner.fence == outer.fence
        assert redis.send("LOCK.INFO", "job") is not None

        def enter():
            with face.hold_lock(redis, "job", reentrant=True):
                pass

        assert isinstance(threads.submit(enter).exception(), LockBusy)
    assert redis.send("LOCK.INFO", "job") is None


def test_a_lost_lock_lets_nobody_in_again(face, redis):
    entered = []

    def work():
        with face.hold_lock(redis, "job", ttl_ms=1_200) as lock:
            redis.send("SET", "job", "another owner")
            wait_until(lock.lost.is_set)
            with face.hold_lock(redis, "job", reentrant=True):
                entered.append(True)

    with pytest.raises(LockLost):
        work()
    assert not entered


def test_no_work_starts_if_the_lock_has_passed_on_before_its_grant_arrives(face, server, proxy):
    redis = face.connect(proxy.url, timeout_ms=LONG_MS)
    proxy.delay_reply_to(
        b"LOCK.ACQUIRE", lambda: wait_until(lambda: server.send("SET", "job", "other", "NX"))
    )
    with pytest.raises(LockBusy), face.hold_lock(redis, "job", ttl_ms=100):
        pass


def test_a_lock_may_last_for_months(face, servers):
    months_ms = 90 * 86_400_000
    redis = face.connect(**servers.address)
    with face.hold_lock(redis, "job", ttl_ms=months_ms, wait_ms=months_ms) as lock:
        assert redis.send("PTTL", "job") > months_ms - LONG_MS
    assert not lock.lost.is_set()


@pytest.mark.parametrize("command", [b"LOCK.ACQUIRE", b"LOCK.RELEASE"])
def test_a_lost_reply_neither_strands_a_lock_nor_reports_it_lost(face, server, proxy, command):
    redis = face.connect(proxy.url)
    proxy.lose_reply_to(command)
    with face.hold_lock(redis, "job", ttl_ms=LONG_MS):
        assert server.send("EXISTS", "job")
    assert proxy.lost == 1
    assert not server.send("EXISTS", "job")
