"""Re-entrant locks."""

import pytest

from cacheguard import LockBusy, LockLost
from local_server import wait_until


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
