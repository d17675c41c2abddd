package cacheguard;

import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Stream;

/** What one cache has done in this process. {@link CacheguardMetrics} reports it to Micrometer. */
public final class CacheStats {
    private final LongAdder[] reads =
            Stream.generate(LongAdder::new).limit(ReadStatus.values().length).toArray(LongAdder[]::new);
    private final LongAdder loads = new LongAdder();
    private final LongAdder failedLoads = new LongAdder();
    private final LongAdder loadNanos = new LongAdder();
    private final LongAdder writes = new LongAdder();

    CacheStats() {}

    void countRead(ReadStatus status) {
        reads[status.ordinal()].increment();
    }

    void countLoad(boolean worked, long nanos) {
        loads.increment();
        failedLoads.add(worked ? 0 : 1);
        loadNanos.add(nanos);
    }

    void countWrite() {
        writes.increment();
    }

    /** The reads that ended in one of these ways. A read that waited counts once. */
    public long reads(ReadStatus... statuses) {
        return Arrays.stream(statuses)
                .mapToLong(status -> reads[status.ordinal()].sum())
                .sum();
    }

    /** The reads that were given a value or null. */
    public long hits() {
        return reads(ReadStatus.LOCAL, ReadStatus.HIT, ReadStatus.NULL, ReadStatus.STALE, ReadStatus.REFRESH);
    }

    /** The other reads. */
    public long misses() {
        return reads(ReadStatus.LEASE, ReadStatus.MISS, ReadStatus.WAIT, ReadStatus.SHED, ReadStatus.DENIED);
    }

    /** The loads that have ended, in any way. */
    public long loads() {
        return loads.sum();
    }

    /** Those among them that failed or were cancelled. */
    public long failedLoads() {
        return failedLoads.sum();
    }

    /** Their total time. */
    public Duration loadTime() {
        return Duration.ofNanos(loadNanos.sum());
    }

    /** The values and nulls that were sent to Redis. */
    public long writes() {
        return writes.sum();
    }
}
