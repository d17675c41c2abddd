package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.start;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static cacheguard.testing.Waits.work;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.ErrorKind;
import cacheguard.GuardedCache;
import cacheguard.Loader;
import cacheguard.OnOutage;
import cacheguard.ReadStatus;
import cacheguard.UnavailableException;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.junit.jupiter.api.Test;

class StampedeTest extends WithServer {
    @Test
    void aKeyThatChangesFasterThanItLoadsServesEveryCallerAndNoOutdatedRow() {
        AtomicLong version = new AtomicLong();
        AtomicLong invalidated = new AtomicLong();
        List<GuardedCache<String>> caches =
                List.of(cache(), cache(), texts(client()).local(10, LONG).build());
        var readers = startMany(24, number -> {
            for (int turn = 0; turn < 25; turn++) {
                long oldest = invalidated.get();
                Loader<String> query = load -> {
                    long seen = version.get();
                    work(20);
                    return Long.toString(seen);
                };
                GuardedCache<String> cache = caches.get(number % 3);
                String row = turn % 2 == 0
                        ? cache.get("stock", query)
                        : cache.getAsync("stock", load -> CompletableFuture.completedFuture(query.load(load)))
                                .join();
                assertThat(Long.parseLong(row)).isGreaterThanOrEqualTo(oldest);
            }
            return null;
        });
        while (!readers.stream().allMatch(Future::isDone)) {
            long changed = version.incrementAndGet();
            // A local level is promised to be current only for its own process's invalidations.
            caches.get(2).invalidate("stock");
            invalidated.set(changed);
            work(invalidated.get() % 8 == 0 ? 45 : 10);
        }
        results(readers);
        assertThat(server.stat("relayed")).isPositive();
    }

    @Test
    void nestedLoadsShareOnePermit() {
        server.call("CACHE.POLICY SET k CONCURRENT 1");
        GuardedCache<String> cache = cache();
        Loader<String> onAnotherThread =
                load -> start(() -> load.within(() -> cache.get(load.key() + "c", counting("v"))))
                        .get();
        assertThat(results(startMany(
                        8, id -> cache.get("k" + id, load -> cache.get(load.key() + "b", onAnotherThread)))))
                .containsOnly("v");
    }

    @Test
    void anInterruptedOrCancelledLoaderHandsOverAtOnce() {
        GuardedCache<String> cache = texts(client()).lease(LONG).build();
        List<Function<String, Runnable>> loaders = List.of(
                key -> {
                    Thread thread =
                            new Thread(() -> assertThatThrownBy(() -> cache.get(key, held(new CompletableFuture<>())))
                                    .isInstanceOf(InterruptedException.class));
                    thread.start();
                    return thread::interrupt;
                },
                key -> {
                    CompletableFuture<String> call = cache.getAsync(key, load -> new CompletableFuture<String>());
                    return () -> call.cancel(true);
                },
                key -> {
                    CompletableFuture<String> call = cache.getAsync(key, load -> new CompletableFuture<String>());
                    return () -> call.orTimeout(1, TimeUnit.MILLISECONDS);
                });
        for (int way = 0; way < loaders.size(); way++) {
            String key = "k" + way;
            Runnable cancel = loaders.get(way).apply(key);
            waitUntil("it is loading", () -> server.state(key).equals("loading"));
            var waiters = startMany(5, number -> cache.get(key, counting("v")));
            waitForStat("waiters", 1);
            cancel.run();
            assertThat(results(waiters)).containsOnly("v");
        }
    }

    @Test
    void aWaiterThatGivesUpKeepsNoLease() {
        GuardedCache<String> cache = texts(client()).lease(LONG).build();
        String token = server.lease("k");
        CompletableFuture<String> gone = cache.getAsync("k", load -> CompletableFuture.completedFuture("never"));
        waitForStat("waiters", 1);
        gone.cancel(true);
        server.call("CACHE.ABORT k " + token);
        assertThat(cache().get("k", counting("v"))).isEqualTo("v");
    }

    @Test
    void aFailureBacksOffAndAnAnswerOrAVetoLetsTheWaitersLoadSideBySide() {
        GuardedCache<String> cache = texts(client())
                .retry(LONG)
                .errors(error -> error instanceof IOException ? ErrorKind.FAILURE : ErrorKind.ANSWER)
                .build();
        assertThatThrownBy(() -> cache.get("down", load -> {
                    throw new IOException("down");
                }))
                .isExactlyInstanceOf(IOException.class);
        assertThatThrownBy(() -> cache.get("down", NEVER)).isInstanceOf(UnavailableException.class);
        for (boolean throwsIt : List.of(true, false)) {
            String key = "k" + throwsIt;
            String token = server.lease(key);
            long waits = server.stat("wait");
            AtomicBoolean isFirst = new AtomicBoolean(true);
            CountDownLatch together = new CountDownLatch(4);
            var callers = startMany(
                    5,
                    number -> cache.get(key, load -> {
                        if (!isFirst.getAndSet(false)) {
                            together.countDown();
                            together.await();
                        } else if (throwsIt) {
                            throw new SecurityException();
                        }
                        load.doNotCache();
                        return "own " + number;
                    }));
            waitForStat("wait", waits + 5);
            server.call("CACHE.ABORT " + key + " " + token);
            assertThat(callers.stream()
                            .map(it -> it.exceptionally(error -> "forbidden").join()))
                    .doesNotHaveDuplicates();
            assertThat(server.text("CACHE.GET " + key)).isEqualTo("miss");
        }
    }

    @Test
    void aRefusalIsATypedErrorAndNoQuery() {
        server.call("CACHE.POLICY SET shed RATE 0 FALLBACK later");
        server.call("CACHE.DENY ADD bad");
        server.lease("slow");
        GuardedCache<String> cache = texts(client())
                .maxWait(Duration.ofMillis(200))
                .onOutage(OnOutage.LOAD)
                .build();
        assertThatThrownBy(() -> cache.get("shed", NEVER)).isInstanceOfSatisfying(UnavailableException.class, error -> {
            assertThat(error.status()).isEqualTo(ReadStatus.SHED);
            assertThat(error.fallback().orElseThrow()).asString(UTF_8).isEqualTo("later");
            assertThat(error.retryAfter()).contains(Duration.ofSeconds(1));
        });
        assertThatThrownBy(() -> cache.get("slow", NEVER)).hasMessage("slow is unavailable: wait");
        assertThatThrownBy(() -> texts(client()).caller(() -> "bad").build().get("k", NEVER))
                .hasMessageEndingWith("denied");
    }
}
