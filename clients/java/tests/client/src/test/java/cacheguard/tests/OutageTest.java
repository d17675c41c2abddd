package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static cacheguard.testing.Waits.work;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.Delivery;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.Loader;
import cacheguard.OnOutage;
import cacheguard.OutageException;
import cacheguard.testing.Proxy;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class OutageTest extends WithServer {
    private final Proxy proxy = closing(new Proxy(server));

    @Test
    void invalidationsWaitForRedisInABoundedQueueAndNoOldValueIsServedMeanwhile() {
        Cacheguard client = closing(to(proxy.url()).maxQueued(4).build());
        GuardedCache<String> cache = texts(client).local(10, LONG).build();
        List<String> keys = List.of("key", "tagged", "prefix:1", "put");
        keys.forEach(key -> cache.put(key, "old", null, key.equals("tagged") ? List.of("t") : List.of()));
        keys.forEach(key -> cache.get(key, NEVER));
        proxy.cut(true);
        assertThat(List.of(
                        cache.invalidate("key"),
                        cache.invalidate("key"),
                        cache.invalidateTag("t"),
                        client.invalidatePrefix("prefix:", Invalidation.HARD),
                        cache.put("put", "new")))
                .containsOnly(Delivery.QUEUED);
        assertThatThrownBy(() -> cache.invalidate("fifth"))
                .isInstanceOf(OutageException.class)
                .hasMessageContaining("lost");
        keys.forEach(key -> assertThatThrownBy(() -> cache.get(key, NEVER)).isInstanceOf(OutageException.class));
        proxy.cut(false);
        for (String key : keys) {
            waitUntil(
                    "Redis is back",
                    () -> assertThat(cache.get(key, counting("new"))).isEqualTo("new") != null);
        }
        assertThat(client.queued()).isZero();
    }

    @Test
    void whileRedisIsSilentCallersLoadWithinTheBoundAndOnlyTheFirstWaitForTheTimeout() {
        Cacheguard client = closing(to(server.url())
                .timeout(Duration.ofSeconds(2))
                .maxOutageLoads(3)
                .build());
        GuardedCache<String> cache = texts(client).onOutage(OnOutage.LOAD).build();
        server.freeze();
        Set<String> running = ConcurrentHashMap.newKeySet();
        Loader<String> query = load -> {
            assertThat(running.add(load.key())).isTrue();
            assertThat(running.size()).isLessThanOrEqualTo(3);
            work(2);
            String nested = cache.get("nested:" + load.key(), inner -> "v");
            running.remove(load.key());
            return nested;
        };
        assertThat(results(startMany(100, number -> cache.get("k" + number % 10, query))))
                .containsOnly("v");
        // One after another these would take far longer than the test may.
        IntStream.range(0, 200)
                .forEach(id -> assertThat(cache.get("k" + id, query)).isEqualTo("v"));
        assertThat(cache.getAll(List.of("a", "b", "c", "d"), keys -> Map.of("a", "v" + keys.size()))
                        .rows())
                .isEqualTo(Map.of("a", "v4"));
        server.restart();
        waitUntil("it stores again", () -> cache.get("k", query).equals(server.text("GET k")));
    }
}
