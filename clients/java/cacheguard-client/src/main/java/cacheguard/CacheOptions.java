package cacheguard;

import java.time.Duration;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/** A cache's options. {@link CacheBuilder} explains them. */
record CacheOptions(
        Duration ttl,
        Duration nullTtl,
        Duration stale,
        Duration refresh,
        Duration maxWait,
        Duration lease,
        Duration maxLoad,
        Duration retry,
        int jitterPercent,
        boolean hasExactPuts,
        Invalidation invalidation,
        OnOutage onOutage,
        Function<Throwable, ErrorKind> errors,
        Supplier<String> caller,
        Gate gate,
        UnaryOperator<String> idOfKey,
        UnaryOperator<Runnable> background,
        int localEntries,
        Duration localMaxAge) {}
