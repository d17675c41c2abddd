package cacheguard;

import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.CacheFace;
import cacheguard.internal.cache.CacheOptions;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.GateKeeper;
import java.time.Duration;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/**
 * Sets up a {@link GuardedCache}. Only {@link #ttl} or {@link #noTtl} is required.
 *
 * @param <V> the type of the values
 */
public final class CacheBuilder<V> {
    private final Client client;
    private final Codec<V> codec;
    private boolean hasChosenTtl;
    private final CacheOptions options = new CacheOptions();

    CacheBuilder(Client client, Codec<V> codec) {
        this.client = client;
        this.codec = Objects.requireNonNull(codec, "codec");
    }

    /** The longest that a value is fresh. */
    public CacheBuilder<V> ttl(Duration time) {
        options.ttl = Checks.positive("ttl", time);
        hasChosenTtl = true;
        return this;
    }

    /** Keeps values until they are invalidated or evicted. */
    public CacheBuilder<V> noTtl() {
        options.ttl = null;
        hasChosenTtl = true;
        return this;
    }

    /** How long "no such row" is remembered. The default is the server's {@code null-ms}. */
    public CacheBuilder<V> nullTtl(Duration time) {
        options.nullTtl = Checks.positive("nullTtl", time);
        return this;
    }

    /** The most that is taken off a TTL at random. The default is 10. */
    public CacheBuilder<V> jitterPercent(int percent) {
        if (percent < 0 || percent > 100) {
            throw new IllegalArgumentException("jitterPercent must be from 0 to 100");
        }
        options.jitterPercent = percent;
        return this;
    }

    /** How long past its fresh time a value is served while one caller reloads it. The default is zero. */
    public CacheBuilder<V> stale(Duration time) {
        options.stale = Checks.notNegative("stale", time);
        return this;
    }

    /** Reloads a value once this little of its fresh time is left. The default is zero. */
    public CacheBuilder<V> refresh(Duration time) {
        options.refresh = Checks.notNegative("refresh", time);
        return this;
    }

    /**
     * Throws {@link UnavailableException} after waiting this long for another caller's load. By default the caller
     * loads instead.
     */
    public CacheBuilder<V> maxWait(Duration time) {
        options.maxWait = Checks.notNegative("maxWait", time);
        return this;
    }

    /**
     * How soon a dead loader is replaced. It is extended while the loader runs. The default is the server's
     * {@code lease-ms}.
     */
    public CacheBuilder<V> lease(Duration time) {
        options.lease = Checks.positive("lease", time);
        return this;
    }

    /** When extending stops, so that a loader that hangs frees its key. The default is 30 s. */
    public CacheBuilder<V> maxLoad(Duration time) {
        options.maxLoad = Checks.positive("maxLoad", time);
        return this;
    }

    /**
     * Throws {@link UnavailableException} for this long after a failed load. By default, callers retry a few at a time.
     */
    public CacheBuilder<V> retry(Duration time) {
        options.retry = Checks.notNegative("retry", time);
        return this;
    }

    /** The options of this cache's invalidations, where a call gives none. */
    public CacheBuilder<V> invalidation(Invalidation chosen) {
        options.invalidation = Objects.requireNonNull(chosen, "invalidation");
        return this;
    }

    /** What a read does while Redis is down. The default is to raise. */
    public CacheBuilder<V> onOutage(OnOutage choice) {
        options.onOutage = Objects.requireNonNull(choice, "onOutage");
        return this;
    }

    /** Says which of a loader's errors are failures of the database. By default all are. */
    public CacheBuilder<V> errors(Function<Throwable, ErrorKind> classifier) {
        options.errors = Objects.requireNonNull(classifier, "errors");
        return this;
    }

    /** Names who asks, for {@code CALLERRATE} and the deny list. It runs on the caller's thread, and may give null. */
    public CacheBuilder<V> caller(Supplier<String> id) {
        options.caller = Objects.requireNonNull(id, "caller");
        return this;
    }

    /**
     * Answers "no such row" without a query for a key whose id the gate doesn't have. A key whose id is null is not
     * gated.
     */
    public CacheBuilder<V> gate(Gate ids, UnaryOperator<String> idOf) {
        options.gate = (GateKeeper) Objects.requireNonNull(ids, "gate");
        options.idOfKey = Objects.requireNonNull(idOf, "idOf");
        return this;
    }

    /**
     * Returns the old value at once, and reloads on another thread. By default a blocking read reloads on its own
     * thread, which has its context. {@code context} is called on the caller's thread, and wraps the reload in whatever
     * it needs, such as a tenant or a trace.
     */
    public CacheBuilder<V> refreshInBackground(UnaryOperator<Runnable> context) {
        options.background = Objects.requireNonNull(context, "context");
        return this;
    }

    /**
     * Also keeps up to this many values in memory, each for at most {@code maxAge}. The server says when one changes.
     */
    public CacheBuilder<V> local(int maxEntries, Duration maxAge) {
        options.localEntries = Checks.positive("maxEntries", maxEntries);
        options.localMaxAge = Checks.positive("maxAge", maxAge);
        return this;
    }

    /** Makes the cache, which is safe for many threads and should be kept. */
    public GuardedCache<V> build() {
        if (!hasChosenTtl) {
            throw new IllegalStateException("a TTL is required; call ttl or noTtl");
        }
        if (options.ttl != null && options.refresh.compareTo(options.ttl) >= 0) {
            throw new IllegalStateException("refresh must be shorter than ttl, or every read would reload");
        }
        return new CacheFace<>(new CacheCore<>(client, codec, options.clone()));
    }
}
