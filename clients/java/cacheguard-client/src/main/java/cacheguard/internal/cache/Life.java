package cacheguard.internal.cache;

import cacheguard.internal.client.Checks;
import java.time.Duration;

/**
 * A TTL that has begun to run. A commit that comes late mustn't give a token a longer life.
 *
 * @param ttl null for the cache's own
 */
public record Life(Duration ttl, long sinceNanos) {
    public Life(Duration ttl) {
        this(ttl, System.nanoTime());
    }

    /** Null for the cache's own. At least a millisecond. */
    public Duration left() {
        return ttl == null ? null : Duration.ofMillis(Math.max(1, leftMs()));
    }

    boolean isOver() {
        return ttl != null && leftMs() < 0;
    }

    private long leftMs() {
        return Checks.millis(ttl) - (System.nanoTime() - sinceNanos) / 1_000_000;
    }
}
