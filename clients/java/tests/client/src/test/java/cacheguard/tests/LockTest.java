package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.start;
import static cacheguard.testing.Waits.startMany;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.FencedLock;
import cacheguard.LockLostException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class LockTest extends WithServer {
    @Test
    void holdersTakeTurnsWithRisingFences() {
        List<Cacheguard> clients =
                List.of(client(), closing(to(server.url()).maxWaiters(1).build()));
        List<Long> fences = new ArrayList<>();
        AtomicInteger holders = new AtomicInteger();
        results(startMany(8, number -> {
            FencedLock lock = clients.get(number % 2).lock("lock");
            for (int turn = 0; turn < 10; turn++) {
                lock.lock();
                assertThat(holders.incrementAndGet()).isOne();
                fences.add(lock.fence());
                holders.decrementAndGet();
                lock.unlock();
            }
            return null;
        }));
        assertThat(fences).hasSize(80).isSorted().doesNotHaveDuplicates();
    }

    @Test
    void onlyTheReentrantFormCanBeTakenTwice() throws InterruptedException {
        Cacheguard client = client();
        FencedLock lock = client.reentrantLock("lock");
        lock.lock();
        assertThat(client.reentrantLock("lock").tryLock()).isTrue();
        assertThatThrownBy(client.lock("lock")::lock).isInstanceOf(IllegalStateException.class);
        lock.unlock();
        assertThat(client().lock("lock").tryLock(50, TimeUnit.MILLISECONDS)).isFalse();
        assertThatThrownBy(start(lock::fence)::join).hasCauseInstanceOf(IllegalMonitorStateException.class);
        lock.unlock();
        assertThat(server.text("EXISTS lock")).isEqualTo("0");
    }

    @Test
    void aLostLockLetsNobodyInAgain() {
        FencedLock lock = client().reentrantLock("lock").withTtl(Duration.ofSeconds(1));
        lock.lock();
        server.call("SET lock other");
        lock.whenLost().join();
        assertThatThrownBy(lock::lock).isInstanceOf(LockLostException.class);
        assertThatThrownBy(lock::unlock).isInstanceOf(LockLostException.class);
    }

    @Test
    void aWaiterThatIsInterruptedLeavesTheLine() {
        server.call("SET lock other");
        FencedLock lock = client().lock("lock").withTtl(LONG);
        CompletableFuture<Thread> waiter = new CompletableFuture<>();
        var ended = start(() -> {
            waiter.complete(Thread.currentThread());
            return assertThatThrownBy(lock::lockInterruptibly).isInstanceOf(InterruptedException.class);
        });
        waitForStat("lock_waiters", 1);
        waiter.join().interrupt();
        ended.join();
        waitForStat("lock_waiters", 0);
    }
}
