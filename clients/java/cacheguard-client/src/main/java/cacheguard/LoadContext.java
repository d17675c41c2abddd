package cacheguard;

import cacheguard.internal.cache.Load;
import java.time.Duration;
import java.util.Optional;
import java.util.function.Supplier;

/** What a loader can say about its result. */
public interface LoadContext {
    /** The key that is being loaded. */
    String key();

    /** Gives the result this fresh time, in place of the cache's. */
    void ttl(Duration ttl);

    /** Adds tags, whose invalidation ends the result. A result can have 1,000; with more it isn't cached. */
    void tag(String... tags);

    /** Keeps the result from being stored or shared. The waiters each run the query themselves. */
    void doNotCache();

    /**
     * Runs {@code reads} as part of this load, so that they share its permit. A loader needs this only for reads that
     * it starts on another thread.
     */
    <T> T within(Supplier<T> reads);

    /** The load that is running on this thread, if there is one. */
    static Optional<LoadContext> current() {
        return Optional.ofNullable(Load.running());
    }
}
