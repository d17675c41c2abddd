package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.CacheguardException;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.Lookup;
import cacheguard.OutageException;
import cacheguard.UnavailableException;
import cacheguard.transport.Futures;
import io.lettuce.core.RedisException;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.cache.RedisCache;

/** A protected cache, as the application sees it when it uses one directly. Only a read with a loader takes a lease. */
final class CacheguardCache implements Cache {
    private final RedisCache stock;
    private final StockFormat format;
    private final Cacheguard client;
    private final GuardedCache<Object> guarded;
    private final boolean isPassive;
    private final CacheFallback fallback;

    CacheguardCache(
            RedisCache stock,
            StockFormat format,
            Cacheguard client,
            GuardedCache<Object> guarded,
            boolean isPassive,
            CacheFallback fallback) {
        this.stock = stock;
        this.format = format;
        this.client = client;
        this.guarded = guarded;
        this.isPassive = isPassive;
        this.fallback = fallback;
    }

    GuardedCache<Object> guarded() {
        return guarded;
    }

    StockFormat format() {
        return format;
    }

    boolean isPassive() {
        return isPassive;
    }

    @Override
    public String getName() {
        return stock.getName();
    }

    @Override
    public Object getNativeCache() {
        return stock.getNativeCache();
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
        if (Futures.cause(error) instanceof UnavailableException refusal && fallback != null) {
            return new Lookup<>(true, fallback.value().apply(key, refusal), null);
        }
        throw translated(error);
    }

    ValueWrapper hit(Object key, String name, Lookup<Object> lookup) {
        if (!lookup.hasValue()) {
            return null;
        }
        Optional.ofNullable(format.idleTime(key)).ifPresent(ttl -> guarded.touchAsync(name, ttl));
        return new SimpleValueWrapper(lookup.value());
    }

    Lookup<Object> seenBy(Transaction transaction, String name) {
        return transaction == null ? null : transaction.seen(this, name);
    }

    /** Instances without cacheguard know a null only in Spring's form. */
    Object storable(Object value) {
        format.checkNullIsAllowed(value);
        return value == null && isPassive ? NullValue.INSTANCE : value;
    }

    /** Makes copies of the value as it is now, since the application may change it before the commit. */
    Supplier<Lookup<Object>> snapshot(Object value) {
        format.checkNullIsAllowed(value);
        byte[] bytes = value == null ? null : format.encode(value);
        return () -> new Lookup<>(true, bytes == null ? null : format.decode(bytes), null);
    }

    @Override
    public ValueWrapper get(Object key) {
        String name = format.key(key);
        Lookup<Object> own = seenBy(Transaction.current(), name);
        return hit(key, name, own != null ? own : translating(() -> guarded.peek(name)));
    }

    @Override
    public <T> T get(Object key, Class<T> type) {
        return CallView.typed(get(key), type);
    }

    @Override
    public <T> T get(Object key, Callable<T> loader) {
        Call call = new Call(true);
        try {
            T value = new CallView(this, call, true)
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
    public CompletableFuture<?> retrieve(Object key) {
        String name = format.key(key);
        Lookup<Object> own = seenBy(Transaction.current(), name);
        return (own != null ? CompletableFuture.completedFuture(own) : guarded.peekAsync(name))
                .exceptionally(error -> despite(key, error))
                .thenApply(lookup -> hit(key, name, lookup));
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        Call call = new Call(false);
        call.wanted().complete(null);
        CompletableFuture<T> value = new CallView(this, call, true).retrieve(key, () -> call.run(loader));
        value.whenComplete((result, error) -> call.end(error));
        return value;
    }

    @Override
    public void put(Object key, Object value) {
        put(key, value, List.of(), Transaction.current());
    }

    void put(Object key, Object value, List<String> tags, Transaction transaction) {
        String name = format.key(key);
        Duration ttl = format.ttl(key, value);
        if (transaction == null) {
            translating(() -> guarded.put(name, storable(value), ttl, tags));
        } else {
            Supplier<Lookup<Object>> seen = snapshot(value);
            transaction.write(
                    this,
                    name,
                    seen,
                    () -> guarded.put(name, storable(seen.get().value()), ttl, tags));
        }
    }

    /** At once, even within a transaction, as Spring's own caches do. */
    @Override
    public ValueWrapper putIfAbsent(Object key, Object value) {
        if (value == null && !stock.isAllowNullValues()) {
            return get(key);
        }
        String name = format.key(key);
        return translating(() -> {
            while (!guarded.putIfAbsent(name, value == null ? NullValue.INSTANCE : value, format.ttl(key, value))) {
                Lookup<Object> present = guarded.peek(name);
                if (present.hasValue()) {
                    return new SimpleValueWrapper(present.value());
                }
                // A lease or a stale value is in the way.
                client.invalidate(List.of(name), Invalidation.HARD);
            }
            return null;
        });
    }

    @Override
    public void evict(Object key) {
        evict(key, Transaction.current());
    }

    void evict(Object key, Transaction transaction) {
        String name = format.key(key);
        if (transaction == null) {
            evictNow(name);
        } else {
            transaction.write(this, name, null, () -> evictNow(name));
        }
    }

    void evictNow(String name) {
        translating(() -> guarded.invalidate(name));
    }

    /** At once, and within a transaction again at its commit, since others may have cached the old row meanwhile. */
    @Override
    public boolean evictIfPresent(Object key) {
        evictNow(format.key(key));
        Optional.ofNullable(Transaction.current()).ifPresent(transaction -> evict(key, transaction));
        return false;
    }

    @Override
    public void clear() {
        clear(Transaction.current());
    }

    void clear(Transaction transaction) {
        String prefix = format.key("");
        // Without a prefix Spring's own cache removes every key of the database, which the client refuses to do.
        Runnable clear = prefix.isEmpty() ? stock::clear : () -> translating(() -> client.invalidatePrefix(prefix));
        if (transaction == null) {
            clear.run();
        } else {
            transaction.clear(this, clear);
        }
    }

    @Override
    public boolean invalidate() {
        clear(null);
        Optional.ofNullable(Transaction.current()).ifPresent(this::clear);
        return false;
    }
}
