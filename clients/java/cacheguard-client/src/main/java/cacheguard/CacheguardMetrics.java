package cacheguard;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.binder.cache.CacheMeterBinder;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.function.ToLongFunction;

/**
 * Micrometer's cache metrics, and besides them {@code cacheguard.client.reads} by status and
 * {@code cacheguard.client.load} with their time. It needs Micrometer on the class path.
 */
public final class CacheguardMetrics extends CacheMeterBinder<GuardedCache<?>> {
    /** Makes a binder, whose meters last as long as the cache does. */
    public CacheguardMetrics(GuardedCache<?> cache, String name, Iterable<Tag> tags) {
        super(cache, name, tags);
    }

    private long count(ToLongFunction<CacheStats> figure) {
        GuardedCache<?> cache = getCache();
        return cache == null ? 0 : figure.applyAsLong(cache.stats());
    }

    @Override
    protected Long size() {
        return null;
    }

    @Override
    protected long hitCount() {
        return count(CacheStats::hits);
    }

    @Override
    protected Long missCount() {
        return count(CacheStats::misses);
    }

    @Override
    protected Long evictionCount() {
        return null;
    }

    @Override
    protected long putCount() {
        return count(CacheStats::writes);
    }

    @Override
    protected void bindImplementationSpecificMetrics(MeterRegistry registry) {
        for (ReadStatus status : ReadStatus.values()) {
            FunctionCounter.builder(
                            "cacheguard.client.reads",
                            getCache(),
                            cache -> cache.stats().reads(status))
                    .tags(getTagsWithCacheName())
                    .tag("status", status.name().toLowerCase(Locale.ROOT))
                    .register(registry);
        }
        FunctionTimer.builder(
                        "cacheguard.client.load",
                        getCache(),
                        cache -> cache.stats().loads(),
                        cache -> cache.stats().loadTime().toNanos(),
                        TimeUnit.NANOSECONDS)
                .tags(getTagsWithCacheName())
                .register(registry);
        FunctionCounter.builder(
                        "cacheguard.client.failed.loads",
                        getCache(),
                        cache -> cache.stats().failedLoads())
                .tags(getTagsWithCacheName())
                .register(registry);
    }
}
