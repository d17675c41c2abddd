package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.JsonCodec;
import cacheguard.Loader;
import cacheguard.ReadStatus;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class LocalLevelTest extends WithServer {
    /** Reads until the value is served from memory. */
    static void keep(GuardedCache<String> cache, String key, String value) {
        long before = cache.stats().reads(ReadStatus.LOCAL);
        waitUntil(
                key + " is kept",
                () -> cache.get(key, load -> {
                                    load.tag("t");
                                    return value;
                                })
                                .equals(value)
                        && cache.stats().reads(ReadStatus.LOCAL) > before);
    }

    static void waitForChange(GuardedCache<String> cache, String key) {
        waitUntil("the old value goes", () -> cache.get(key, load -> "new").equals("new"));
    }

    @Test
    void aKeyThatEndsInHalfOfASurrogatePairIsNotServedAfterItsChange() {
        GuardedCache<String> cache = texts(client()).local(100, LONG).build();
        String key = "search:😀".substring(0, 8);
        keep(cache, "k", "old");
        for (int read = 0; read < 3; read++) {
            assertThat(cache.get(key, load -> "old")).isEqualTo("old");
        }
        texts(client()).build().invalidate(key);
        // Messages come in order, so by then the one for the key has come too.
        server.call("SET k new");
        waitForChange(cache, "k");
        assertThat(cache.get(key, load -> "new")).isEqualTo("new");
    }

    @Test
    void itGoesAtOnceForThisProcessesOwnWritesEvenBesideReadsThatAreUnderWay() {
        Cacheguard client = client();
        GuardedCache<String> cache = texts(client).local(100, LONG).build();
        AtomicBoolean isOver = new AtomicBoolean();
        AtomicInteger version = new AtomicInteger();
        Loader<String> query = load -> {
            load.tag("t");
            return Integer.toString(version.get());
        };
        var readers = startMany(2, number -> {
            while (!isOver.get()) {
                cache.get("k", query);
                Thread.yield();
            }
            return null;
        });
        List<Runnable> writes = List.of(
                () -> cache.invalidate("k"),
                () -> cache.invalidateTag("t"),
                () -> client.invalidatePrefix("k", Invalidation.HARD),
                () -> cache.put("k", version.toString(), null, List.of("t")));
        try {
            for (int turn = 1; turn <= 300; turn++) {
                version.set(turn);
                writes.get(turn % 4).run();
                assertThat(cache.get("k", query)).isEqualTo(version.toString());
            }
        } finally {
            isOver.set(true);
        }
        results(readers);
    }

    @Test
    void aCallerCannotAlterAnothersValue() {
        GuardedCache<byte[]> cache =
                client().cache(Codec.bytes()).ttl(LONG).local(100, LONG).build();
        for (int turn = 0; turn < 5; turn++) {
            byte[] value = cache.get("k", load -> new byte[] {1});
            assertThat(value).containsExactly(1);
            value[0] = 2;
        }
        assertThat(cache.stats().reads(ReadStatus.LOCAL)).isPositive();
    }

    record Price(String name, long cents) {}

    record Basket(List<String> names) {}

    @Test
    void callersShareAValueOnlyIfNoneCanAlterIt() {
        server.call("SET price {\"name\":\"tea\",\"cents\":3}");
        server.call("SET basket {\"names\":[\"tea\"]}");
        assertThat(twoLocalHits("price", Price.class))
                .satisfies(it -> assertThat(it.get(0)).isSameAs(it.get(1)));
        assertThat(twoLocalHits("basket", Basket.class))
                .satisfies(it -> assertThat(it.get(0)).isEqualTo(it.get(1)).isNotSameAs(it.get(1)));
    }

    private <V> List<V> twoLocalHits(String key, Class<V> type) {
        GuardedCache<V> cache = client().cache(JsonCodec.of(new ObjectMapper(), type))
                .ttl(LONG)
                .local(10, LONG)
                .build();
        List<V> values = IntStream.range(0, 3)
                .mapToObj(turn -> cache.get(key, load -> null))
                .toList();
        assertThat(cache.stats().reads(ReadStatus.LOCAL)).isEqualTo(2);
        return values.subList(1, 3);
    }
}
