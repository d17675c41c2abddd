package cacheguard.internal.cache;

import cacheguard.ReadStatus;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Futures;
import java.time.Duration;

/**
 * How long a caller waits for another's load, and what it does then.
 *
 * @param hedgeMs after this long it loads beside a loader that may be stuck
 * @param acceptsWait whether the user has chosen an error over a query, once the wait has run out
 * @param acceptsBackOff the same, after a failed load
 */
record Patience(long totalNanos, long hedgeMs, boolean acceptsWait, boolean acceptsBackOff) {
    static final Patience PATIENT = new Patience(Duration.ofSeconds(30).toNanos(), 10_000, false, false);
    /** The loader may be waiting for the database connection that this caller holds. */
    static final Patience HOLDING_A_CONNECTION =
            new Patience(Duration.ofSeconds(2).toNanos(), 100, false, false);

    static final Patience NEVER_WAITING = new Patience(0, 100, false, false);
    static final Patience ONLY_TRYING = new Patience(0, 100, true, true);

    Patience under(CacheOptions options) {
        boolean backsOff = options.retry != null && !options.retry.isZero();
        if (options.maxWait != null && totalNanos > 0) {
            return new Patience(Futures.nanos(options.maxWait), hedgeMs, true, backsOff);
        }
        return backsOff ? new Patience(totalNanos, hedgeMs, false, true) : this;
    }

    boolean hedges() {
        return !acceptsWait && !acceptsBackOff;
    }

    /** Whether to ask once more with {@code HEDGE}, which only a policy can refuse. */
    boolean overrules(Reply reply) {
        return reply.status() == ReadStatus.WAIT ? !acceptsWait : reply.status() == ReadStatus.SHED && !acceptsBackOff;
    }
}
