package cacheguard.tests;

import static cacheguard.testing.Waits.start;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.JsonCodec;
import cacheguard.Page;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class ValuesTest extends WithServer {
    record Goods(String name, Object size) {}

    @Test
    void aHitEqualsWhatTheMissReturnedOrTheMissIsAnError() {
        byte[] odd = {0, -1, '\r', '\n'};
        GuardedCache<byte[]> bytes = client().cache(Codec.bytes()).ttl(LONG).build();
        assertThat(bytes.get("b", load -> odd)).isEqualTo(odd).isEqualTo(bytes.get("b", load -> null));
        GuardedCache<Goods> json = client().cache(JsonCodec.of(new ObjectMapper(), Goods.class))
                .ttl(LONG)
                .build();
        assertThat(json.get("j", load -> new Goods("k\u00e9ttle", 5L))).isEqualTo(json.get("j", load -> null));
        assertThatThrownBy(() -> cache().get("t", load -> "\ud800")).hasMessage("The value of t can't be encoded");
        assertThat(server.stat("loads_in_flight")).isZero();
    }

    @Test
    void hugeTimesOverflowNothing() {
        Duration huge = Duration.ofSeconds(Long.MAX_VALUE);
        GuardedCache<String> cache = client().cache(Codec.text())
                .ttl(huge)
                .stale(huge)
                .maxWait(huge)
                .maxLoad(huge)
                .local(5, huge)
                .build();
        String token = server.lease("k");
        CompletableFuture<String> waiter = start(() -> cache.get("k", counting("v")));
        waitForStat("waiters", 1);
        server.call("CACHE.ABORT k " + token);
        assertThat(List.of(waiter.join(), cache.get("k", NEVER), cache.get("k", NEVER)))
                .containsOnly("v");
        client().cache(Codec.text()).noTtl().build().get("endless", counting("v"));
        assertThat(server.text("TTL endless")).isEqualTo("-1");
    }

    @Test
    void aPageOfHitsIsOneCommandAndItsMissesOneQuery() {
        server.call("CACHE.POLICY SET k CONCURRENT 1");
        GuardedCache<String> cache = cache();
        cache.put("k1", "v1");
        List<String> keys = List.of("k3", "k1", "k2", "k3", "k4");
        Page<String> page = cache.getAll(keys, missing -> {
            assertThat(missing.keySet()).containsExactly("k3", "k2", "k4");
            return Map.of("k2", "v2", "k3", "v3");
        });
        assertThat(page.rows().toString()).isEqualTo("{k3=v3, k1=v1, k2=v2}");
        server.call("CONFIG RESETSTAT");
        assertThat(cache.getAllAsync(keys, missing -> null).join()).isEqualTo(page);
        assertThat(server.info("cmdstat_cache.getormark")).isEmpty();
        assertThat(cache.getAll(List.of(), missing -> null).rows()).isEmpty();
    }

    @Test
    void oneBadRowOrKeyOfAPageLeavesNoLease() {
        GuardedCache<String> cache = cache();
        assertThatThrownBy(() ->
                        cache.getAll(List.of("a", "bad", "c"), keys -> Map.of("a", "v", "bad", "\ud800", "c", "v")))
                .hasMessageContaining("bad");
        assertThat(server.call("MGET a c")).containsOnly("v");
        server.call("SADD set x");
        assertThatThrownBy(() -> cache.getAll(List.of("d", "set", "e"), keys -> Map.of()))
                .hasMessageContaining("WRONGTYPE");
        waitForStat("loads_in_flight", 0);
        assertThat(server.stat("leases_expired")).isZero();
    }

    private void makeStale(int count) {
        IntStream.range(0, count).forEach(id -> {
            server.call("SET k" + id + " old");
            server.call("CACHE.INVALIDATE k" + id + " SOFT 1h");
        });
    }

    @Test
    void aRefreshRunsOnItsCallersThreadAndItsFailureCostsNothing() {
        makeStale(2);
        Thread caller = Thread.currentThread();
        GuardedCache<String> cache = cache();
        assertThat(cache.get("k0", load -> Thread.currentThread() == caller ? "new" : "elsewhere"))
                .isEqualTo("new");
        assertThat(cache.get("k1", load -> {
                    throw new IOException("down");
                }))
                .isEqualTo("old");
    }

    @Test
    void backgroundRefreshesAreBoundedHaveTheirContextAndAreAwaitedAtClose() {
        makeStale(500);
        ThreadLocal<String> tenant = new ThreadLocal<>();
        Cacheguard client = closing(to(server.url()).maxRefreshes(3).build());
        GuardedCache<String> cache = texts(client)
                .lease(LONG)
                .refreshInBackground(reload -> {
                    String own = tenant.get();
                    return () -> {
                        tenant.set(own);
                        reload.run();
                    };
                })
                .build();
        CompletableFuture<String> row = new CompletableFuture<>();
        tenant.set("acme");
        IntStream.range(0, 500)
                .forEach(id -> assertThat(cache.get("k" + id, load -> row.get() + tenant.get()))
                        .isEqualTo("old"));
        waitForStat("loads_in_flight", 3);
        row.completeOnTimeout("for ", 200, TimeUnit.MILLISECONDS);
        client.close();
        assertThat(server.call("MGET k0 k1 k2")).containsOnly("for acme");
    }

    @Test
    void aRefreshThatHangsBlocksNeitherCloseNorExit() {
        makeStale(1);
        Cacheguard client = to(server.url()).timeout(Duration.ofSeconds(2)).build();
        CompletableFuture<Thread> hung = new CompletableFuture<>();
        texts(client).refreshInBackground(UnaryOperator.identity()).build().get("k0", load -> {
            hung.complete(Thread.currentThread());
            return new CompletableFuture<String>().get();
        });
        assertThat(hung.join().isDaemon()).isTrue();
        client.close();
    }

    @Test
    void badOptionsAreRefusedWhereTheyAreGiven() {
        Cacheguard client = client();
        assertThatThrownBy(() -> client.cache(Codec.text()).build()).hasMessageContaining("TTL is required");
        assertThatThrownBy(() -> texts(client).refresh(LONG).build()).hasMessageContaining("shorter than ttl");
        assertThatThrownBy(() -> texts(client).stale(LONG.negated())).hasMessage("stale must not be negative");
        assertThatThrownBy(() -> client.invalidatePrefix("", Invalidation.HARD)).hasMessageContaining("every key");
        assertThatThrownBy(() -> client.invalidateTag("", Invalidation.HARD)).hasMessageContaining("1 to 256");
    }
}
