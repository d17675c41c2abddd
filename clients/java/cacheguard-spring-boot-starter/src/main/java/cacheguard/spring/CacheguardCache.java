package cacheguard.spring;

import cacheguard.OutageException;
import cacheguard.UnavailableException;
import cacheguard.CacheguardException;
import cacheguard.Cacheguard;
import cacheguard.internal.cache.Lookup;
import cacheguard.internal.cache.CacheFace;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.StockFormat.Encoded;
import io.lettuce.core.RedisException;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.cache.CacheStatistics;
import org.springframework.data.redis.cache.RedisCache;

/** A protected cache, as the application sees it when it uses one directly. Only a read with a loader takes a lease. */
final class CacheguardCache extends RedisCache {
    private static final int MOST_TURNS = 8;

    private final RedisCache stock;
    private final StockFormat format;
    private final Cacheguard client;
    private final CacheFace<Object> guarded;
    private final Options options;
    private final Statistics statistics;

    record Options(Duration transactionGrace, CacheFallback fallback, GatedKeys gated) {}

    CacheguardCache(
            RedisCache stock, StockFormat format, Cacheguard client, CacheFace<Object> guarded, Options options) {
        super(stock.getName(), stock.getNativeCache(), stock.getCacheConfiguration());
        this.stock = stock;
        this.format = format;
        this.client = client;
        this.guarded = guarded;
        this.options = options;
        statistics = new Statistics(stock.getName(), guarded.stats());
    }

    Lookups<Object> lookups() {
        return new Lookups<>(guarded.core);
    }

    CacheFace<Object> guarded() {
        return guarded;
    }

    Cacheguard client() {
        return client;
    }

    StockFormat format() {
        return format;
    }

    Options options() {
        return options;
    }

    /**
     * The tags of every value: with a lag, one that stands for the whole cache, so that a clear covers later fills too.
     */
    List<String> ownTags() {
        return guarded.invalidation().lag().isZero() ? List.of() : List.of(format.prefix() + "*");
    }

    /** The key of a read that may ask the gate. */
    String keyToLoad(Object key) {
        if (options.gated() != null) {
            options.gated().checkPrefix();
        }
        return format.key(key);
    }

    @Override
    public CacheStatistics getStatistics() {
        return statistics.now();
    }

    @Override
    public void clearStatistics() {
        statistics.reset();
    }

    /** As the errors that an application, or its {@code CacheErrorHandler}, knows from Spring's own cache. */
    static RuntimeException translated(Throwable thrown) {
        Throwable error = Futures.cause(thrown);
        if (error instanceof OutageException) {
            return new RedisConnectionFailureException(error.getMessage(), error);
        }
        // What the serializer threw.
        if (error instanceof CacheguardException
                && error.getCause() instanceof RuntimeException cause
                && !(cause instanceof RedisException)) {
            return cause;
        }
        throw Futures.rethrow(error);
    }

    static <T> T translating(Supplier<T> command) {
        try {
            return command.get();
        } catch (CacheguardException error) {
            throw translated(error);
        }
    }

    /** The fallback, if the error is a refusal and the cache has one. */
    Lookup<Object> despite(Object key, Throwable error) {
        if (Futures.cause(error) instanceof UnavailableException refusal && options.fallback() != null) {
            return Lookup.found(options.fallback().value().apply(key, refusal));
        }
        throw translated(error);
    }

    /** {@code idleTime} is null for none. */
    ValueWrapper hit(String name, Duration idleTime, Lookup<Object> lookup) {
        if (!lookup.hasValue()) {
            return null;
        }
        if (idleTime != null) {
            guarded.touchAsync(name, idleTime);
        }
        // A transaction's own change is decoded only here, on the thread that reads it.
        return new SimpleValueWrapper(
                lookup.value() instanceof Encoded own ? format.decode(own.bytes()) : lookup.value());
    }

    /** As {@link Transaction#seen}. */
    CompletableFuture<Lookup<Object>> seenBy(Transaction transaction, String name) {
        return transaction == null ? null : transaction.seen(this, name);
    }

    /** A loaded null is stored as the server's own. */
    Encoded storable(Encoded value) {
        return value.isNull() ? null : value;
    }

    @Override
    public ValueWrapper get(Object key) {
        String name = format.key(key);
        CompletableFuture<Lookup<Object>> seen = seenBy(ThreadTransactions.current(), name);
        Lookup<Object> own = seen == null ? null : Futures.join(seen);
        return hit(name, format.idleTime(key), own != null ? own : translating(() -> guarded.peek(name)));
    }

    @Override
    public <T> T get(Object key, Class<T> type) {
        return CallView.typed(get(key), type);
    }

    @Override
    public <T> T get(Object key, Callable<T> loader) {
        Call call = new Call(true);
        try {
            T value = new CallView(this, call, true, null)
                    .get(
                            key,
                            () -> call.run(() -> {
                                try {
                                    return loader.call();
                                } catch (Exception error) {
                                    throw Futures.rethrow(error);
                                }
                            }));
            call.end(null);
            return value;
        } catch (RuntimeException | Error error) {
            call.end(error);
            throw error;
        }
    }

    @Override
    public CompletableFuture<ValueWrapper> retrieve(Object key) {
        String name = format.key(key);
        Duration idleTime = format.idleTime(key);
        return CallView.orElse(seenBy(ThreadTransactions.current(), name), () -> guarded.peekAsync(name))
                .exceptionally(error -> despite(key, error))
                .thenApply(lookup -> hit(name, idleTime, lookup));
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        Call call = new Call(false);
        call.want();
        CompletableFuture<T> value = new CallView(this, call, true, null).retrieve(key, () -> call.run(loader));
        value.whenComplete((result, error) -> call.end(error));
        return value;
    }

    @Override
    public void put(Object key, Object value) {
        apply(putOf(key, value, List.of()), ThreadTransactions.current());
    }

    Change putOf(Object key, Object value, List<String> tags) {
        List<String> all = Stream.concat(tags.stream(), ownTags().stream()).toList();
        return new Change.Put(this, format.key(key), format.encoded(key, value), all);
    }

    Change evictionOf(Object key) {
        return new Change.Eviction(this, format.key(key));
    }

    void apply(Change change, Transaction transaction) {
        if (transaction == null) {
            change.commit();
        } else {
            transaction.write(this, change);
        }
    }

    /** At once, even within a transaction, as Spring's own caches do. */
    @Override
    public ValueWrapper putIfAbsent(Object key, Object value) {
        if (value == null && !stock.isAllowNullValues()) {
            return get(key);
        }
        String name = format.key(key);
        Encoded encoded = format.encoded(key, value);
        return translating(() -> {
            for (int turn = 0; turn < MOST_TURNS; turn++) {
                if (guarded.putIfAbsent(name, encoded, encoded.ttl())) {
                    return null;
                }
                Lookup<Object> present = guarded.peek(name);
                if (present.hasValue()) {
                    return new SimpleValueWrapper(present.value());
                }
            }
            // What is there can't be decoded.
            Futures.join(guarded.write(name, encoded, encoded.ttl(), true, ownTags()));
            return null;
        });
    }

    @Override
    public void evict(Object key) {
        apply(evictionOf(key), ThreadTransactions.current());
    }

    void evictNow(String name) {
        statistics.countDelete();
        // It may release a lock, so it isn't repeated after a failover.
        translating(() -> Unit.current() != null
                ? guarded.invalidate(name)
                : Futures.join(guarded.core.client.invalidator.keys(List.of(name), guarded.invalidation())));
    }

    /** At once, and within a transaction again at its commit, since others may have cached the old row meanwhile. */
    @Override
    public boolean evictIfPresent(Object key) {
        Change eviction = evictionOf(key);
        eviction.commit();
        Optional.ofNullable(ThreadTransactions.current()).ifPresent(it -> it.write(this, eviction));
        return false;
    }

    @Override
    public void clear() {
        clear(clearing(), ThreadTransactions.current());
    }

    /** At once. {@code DEL} voids a load as well. */
    @Override
    public void clear(String keyPattern) {
        stock.clear(keyPattern);
    }

    void clear(Runnable clearing, Transaction transaction) {
        if (transaction == null) {
            clearing.run();
        } else {
            transaction.clear(this, clearing);
        }
    }

    /** Clears the keys that have this thread's prefix, whichever thread runs it. */
    Runnable clearing() {
        String prefix = format.prefix();
        List<String> tags = ownTags();
        return () -> {
            tags.forEach(tag -> translating(() -> guarded.invalidateTag(tag)));
            if (prefix.isEmpty()) {
                // Spring's own cache then removes every key of the database, which the client refuses to do.
                stock.invalidate();
            } else {
                translating(() -> client.invalidatePrefix(prefix, guarded.invalidation()));
            }
        };
    }

    @Override
    public boolean invalidate() {
        Runnable clearing = clearing();
        clearing.run();
        Optional.ofNullable(ThreadTransactions.current()).ifPresent(it -> it.clear(this, clearing));
        return false;
    }
}
