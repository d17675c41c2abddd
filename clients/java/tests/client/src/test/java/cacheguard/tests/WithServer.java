package cacheguard.tests;

import static cacheguard.testing.Waits.waitUntil;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.CacheguardBuilder;
import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.Loader;
import cacheguard.testing.RedisServer;
import java.time.Duration;
import java.util.Deque;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;

/** A server, and clients of it. Each client has its own connections and threads, as another process would. */
abstract class WithServer {
    static final Duration LONG = Duration.ofMinutes(5);
    static final Loader<String> NEVER = load -> {
        throw new AssertionError("loaded " + load.key());
    };

    final Deque<AutoCloseable> opened = new ConcurrentLinkedDeque<>();
    final RedisServer server = closing(RedisServer.start());
    final AtomicInteger queries = new AtomicInteger();

    @AfterEach
    void closeAll() throws Exception {
        for (AutoCloseable each : opened) {
            each.close();
        }
    }

    <T extends AutoCloseable> T closing(T resource) {
        opened.push(resource);
        return resource;
    }

    /** With a time-out that a busy machine doesn't reach. */
    static CacheguardBuilder to(String url) {
        return Cacheguard.builder().url(url).timeout(Duration.ofSeconds(20));
    }

    Cacheguard client() {
        return closing(to(server.url()).build());
    }

    static CacheBuilder<String> texts(Cacheguard client) {
        return client.cache(Codec.text()).ttl(LONG).maxWait(LONG);
    }

    GuardedCache<String> cache() {
        return texts(client()).build();
    }

    Loader<String> counting(String row) {
        return load -> {
            queries.incrementAndGet();
            return row;
        };
    }

    /** It returns when {@code row} completes. */
    Loader<String> held(CompletableFuture<String> row) {
        return load -> {
            queries.incrementAndGet();
            return row.get();
        };
    }

    void waitForStat(String name, long count) {
        waitUntil(name + " is " + count, () -> server.stat(name) == count);
    }
}
