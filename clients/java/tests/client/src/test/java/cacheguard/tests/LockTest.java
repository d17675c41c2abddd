package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.start;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.FencedLock;
import cacheguard.LockHold;
import cacheguard.LockLostException;
import cacheguard.testing.Proxy;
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
    void itIsRenewedAndItsHolderIsToldWhenItIsLost() {
        FencedLock lock = client().lock("lock").withTtl(Duration.ofSeconds(2));
        for (Runnable loss : List.<Runnable>of(() -> server.call("DEL lock"), server::freeze)) {
            server.call("CONFIG RESETSTAT");
            LockHold hold = lock.acquireAsync(LONG).join().orElseThrow();
            waitUntil("it is renewed", () -> !server.info("cmdstat_lock.extend").isEmpty());
            loss.run();
            hold.whenLost().join();
            server.restart();
            assertThatThrownBy(hold::close).isInstanceOf(LockLostException.class);
            waitUntil(
                    "the client is back",
                    () -> lock.acquireAsync(Duration.ZERO)
                                    .join()
                                    .orElseThrow()
                                    .releaseAsync()
                                    .join()
                            == null);
        }
    }

    @Test
    void aLostReplyLeavesItUsedOrFreedAndNeverFalselyLost() {
        Proxy proxy = closing(new Proxy(server));
        FencedLock lock = closing(to(proxy.url()).build()).lock("lock").withTtl(LONG);
        proxy.loseReplyTo("LOCK.ACQUIRE");
        assertThat(lock.tryLock() && proxy.hasLostIt()).isTrue();
        proxy.loseReplyTo("LOCK.RELEASE");
        lock.unlock();
        assertThat(proxy.hasLostIt()).isTrue();
        assertThat(server.text("EXISTS lock")).isEqualTo("0");
    }

    @Test
    void aGrantThatArrivesAfterTheLockHasPassedOnIsNotUsed() {
        Proxy proxy = closing(new Proxy(server));
        FencedLock lock = closing(to(proxy.url()).build()).lock("lock").withTtl(Duration.ofMillis(100));
        proxy.delayReplyTo("LOCK.ACQUIRE", () -> {
            waitUntil("it has expired", () -> server.text("EXISTS lock").equals("0"));
            server.call("SET lock other");
        });
        assertThat(lock.tryLock()).isFalse();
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
