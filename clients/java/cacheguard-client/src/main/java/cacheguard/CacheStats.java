package cacheguard;

import java.time.Duration;

/** What one cache has done in this process. {@link CacheguardMetrics} reports it to Micrometer. */
public interface CacheStats {
    /** The reads that ended in one of these ways. A read that waited counts once. */
    long reads(ReadStatus... statuses);

    /** The reads that were given a value or null. */
    long hits();

    /** The other reads. */
    long misses();

    /** The loads that have ended, in any way. */
    long loads();

    /** Those among them that failed or were cancelled. */
    long failedLoads();

    /** Their total time. */
    Duration loadTime();

    /** The values and nulls that were sent to Redis. */
    long writes();
}
