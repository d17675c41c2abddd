package cacheguard.tests;

import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.Cacheguard;
import cacheguard.CacheguardMetrics;
import cacheguard.GuardedCache;
import cacheguard.testing.RedisServer;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.cache.CacheMeterBinder;
import io.micrometer.core.instrument.binder.cache.CacheMeterBinderCompatibilityKit;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** Micrometer's own checks of a cache's binder. */
class MetricsTest extends CacheMeterBinderCompatibilityKit<GuardedCache<String>> {
    @AutoClose
    private final RedisServer server = RedisServer.start();

    private final Cacheguard client = WithServer.to(server.url()).build();
    private GuardedCache<String> own;

    @AfterEach
    void disconnect() {
        client.close();
    }

    @Override
    public GuardedCache<String> createCache() {
        own = WithServer.texts(client).build();
        return own;
    }

    @Override
    public void dereferenceCache() {
        super.dereferenceCache();
        own = null;
    }

    @Override
    @SuppressWarnings("unchecked")
    public CacheMeterBinder<GuardedCache<String>> binder() {
        return (CacheMeterBinder<GuardedCache<String>>)
                (CacheMeterBinder<?>) new CacheguardMetrics(own, "mycache", List.of());
    }

    @Override
    public void put(String key, String value) {
        own.put(key, value);
    }

    @Override
    public String get(String key) {
        return own.peek(key).value();
    }

    @Test
    void readsAreCountedByStatusAndLoadsAreTimed() {
        MeterRegistry registry = new SimpleMeterRegistry();
        binder().bindTo(registry);
        IntStream.range(0, 3).forEach(turn -> own.get("k", load -> "v"));
        assertThat(Stream.of("lease", "hit")
                        .map(status -> registry.get("cacheguard.client.reads")
                                .tag("status", status)
                                .functionCounter()
                                .count()))
                .containsExactly(1.0, 2.0);
        assertThat(registry.get("cacheguard.client.load").functionTimer().count())
                .isOne();
    }
}
