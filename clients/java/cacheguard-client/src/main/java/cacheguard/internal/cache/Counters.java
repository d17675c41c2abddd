package cacheguard.internal.cache;

import cacheguard.CacheStats;
import cacheguard.ReadStatus;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Stream;

/** What one cache has done. */
public final class Counters implements CacheStats {
    private final LongAdder[] reads =
            Stream.generate(LongAdder::new).limit(ReadStatus.values().length).toArray(LongAdder[]::new);
    private final LongAdder loads = new LongAdder();
    private final LongAdder failedLoads = new LongAdder();
    private final LongAdder loadNanos = new LongAdder();
    private final LongAdder writes = new LongAdder();

    public void countRead(ReadStatus status) {
        reads[status.ordinal()].increment();
    }

    void countLoad(boolean worked, long nanos) {
        loads.increment();
        failedLoads.add(worked ? 0 : 1);
        loadNanos.add(nanos);
    }

    public void countWrite() {
        writes.increment();
    }

    @Override
    public long reads(ReadStatus... statuses) {
        return Arrays.stream(statuses)
                .mapToLong(status -> reads[status.ordinal()].sum())
                .sum();
    }

    @Override
    public long hits() {
        return reads(ReadStatus.LOCAL, ReadStatus.HIT, ReadStatus.NULL, ReadStatus.STALE, ReadStatus.REFRESH);
    }

    @Override
    public long misses() {
        return reads(ReadStatus.LEASE, ReadStatus.MISS, ReadStatus.WAIT, ReadStatus.SHED, ReadStatus.DENIED);
    }

    @Override
    public long loads() {
        return loads.sum();
    }

    @Override
    public long failedLoads() {
        return failedLoads.sum();
    }

    @Override
    public Duration loadTime() {
        return Duration.ofNanos(loadNanos.sum());
    }

    @Override
    public long writes() {
        return writes.sum();
    }
}
