package cacheguard.spring;

import cacheguard.CacheStats;
import java.time.Instant;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import org.springframework.data.redis.cache.CacheStatistics;

/** A cache's counters in the form that {@code RedisCache} gives them, where they can be reset. */
final class Statistics {
    private final String name;
    private final CacheStats stats;
    private final LongAdder deletes = new LongAdder();
    private final Instant since = Instant.now();
    private volatile Figures atReset;

    private record Figures(
            String getCacheName,
            long getPuts,
            long getHits,
            long getMisses,
            long getDeletes,
            Instant getSince,
            Instant getLastReset)
            implements CacheStatistics {
        @Override
        public long getGets() {
            return getHits + getMisses;
        }

        @Override
        public long getLockWaitDuration(TimeUnit unit) {
            return 0;
        }
    }

    Statistics(String name, CacheStats stats) {
        this.name = name;
        this.stats = stats;
        reset();
    }

    void countDelete() {
        deletes.increment();
    }

    void reset() {
        atReset = new Figures(name, stats.writes(), stats.hits(), stats.misses(), deletes.sum(), since, Instant.now());
    }

    CacheStatistics now() {
        Figures start = atReset;
        return new Figures(
                name,
                stats.writes() - start.getPuts,
                stats.hits() - start.getHits,
                stats.misses() - start.getMisses,
                deletes.sum() - start.getDeletes,
                since,
                start.getLastReset);
    }
}
