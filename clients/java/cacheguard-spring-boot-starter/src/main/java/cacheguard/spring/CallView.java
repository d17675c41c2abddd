package cacheguard.spring;

import static java.lang.System.Logger.Level.WARNING;

import cacheguard.CacheguardException;
import cacheguard.Load;
import cacheguard.Lookup;
import cacheguard.transport.Futures;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;

/** A cache as one operation of one call sees it. It keeps the load between Spring's {@code get} and its {@code put}. */
final class CallView implements Cache {
    private final CacheguardCache cache;
    private final Call call;
    /** It is a {@code @Cacheable}'s, whose put is the result of a read. */
    private final boolean isRead;

    private volatile Load<Object> load;

    CallView(CacheguardCache cache, Call call, boolean isRead) {
        this.cache = cache;
        this.call = call;
        this.isRead = isRead;
    }

    static <T> T typed(ValueWrapper found, Class<T> type) {
        Object value = found == null ? null : found.get();
        if (value != null && type != null && !type.isInstance(value)) {
            throw new IllegalStateException(
                    "The cached value is a " + value.getClass().getName() + ", not a " + type.getName());
        }
        return unchecked(value);
    }

    @SuppressWarnings("unchecked")
    private static <T> T unchecked(Object value) {
        return (T) value;
    }

    /** Null if Redis is to be asked. */
    private Lookup<Object> withoutRedis(String name) {
        return call.isLoading(name) ? new Lookup<>(false, null, null) : cache.seenBy(call.transaction(), name);
    }

    /** The caller that wins a refresh sees a miss, and so reloads on its own thread, with its own context. */
    private ValueWrapper adopt(Object key, String name, Lookup<Object> lookup) {
        if (lookup.load() == null) {
            return cache.hit(key, name, lookup);
        }
        load = lookup.load();
        call.take(lookup);
        return null;
    }

    @Override
    public ValueWrapper get(Object key) {
        String name = cache.format().key(key);
        Lookup<Object> lookup = withoutRedis(name);
        try {
            lookup = lookup != null
                    ? lookup
                    : call.asParent(() -> cache.guarded().lookUp(name));
        } catch (CacheguardException error) {
            lookup = cache.despite(key, error);
        }
        return adopt(key, name, lookup);
    }

    @Override
    public CompletableFuture<ValueWrapper> retrieve(Object key) {
        String name = cache.format().key(key);
        Lookup<Object> known = withoutRedis(name);
        if (known != null) {
            return CompletableFuture.completedFuture(adopt(key, name, known));
        }
        CompletableFuture<ValueWrapper> found = new CompletableFuture<>();
        // Not a dependent of the result, which would skip the taking of a lease once the result was cancelled.
        Futures.forward(
                call.wanted().thenCompose(now -> {
                    CompletableFuture<Lookup<Object>> lookup =
                            call.asParent(() -> cache.guarded().lookUpAsync(name));
                    call.await(lookup);
                    return lookup.exceptionally(error -> cache.despite(key, error))
                            .thenApply(it -> adopt(key, name, it));
                }),
                found);
        return found;
    }

    @Override
    public <T> T get(Object key, Callable<T> loader) {
        ValueWrapper found = get(key);
        if (found != null) {
            return unchecked(found.get());
        }
        T value;
        try {
            value = loader.call();
        } catch (Exception error) {
            throw new ValueRetrievalException(key, loader, error);
        }
        put(key, value);
        return value;
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        return retrieve(key)
                .thenCompose(found -> found != null
                        ? CompletableFuture.<T>completedFuture(unchecked(found.get()))
                        : loader.get().thenApply(value -> {
                            put(key, value);
                            return value;
                        }));
    }

    @Override
    public void put(Object key, Object value) {
        if (!isRead) {
            cache.put(key, value, call.tags(), call.transaction());
            return;
        }
        cache.format().checkNullIsAllowed(value);
        Load<Object> own = load;
        // Without a lease, nothing shows that the value is still current. For a future, Spring asks only the first of
        // several caches.
        if (own == null) {
            return;
        }
        Optional.ofNullable(cache.format().ttl(key, value)).ifPresent(own::ttl);
        own.tag(call.tags().toArray(String[]::new));
        Supplier<Lookup<Object>> seen = call.transaction() == null ? null : cache.snapshot(value);
        if (!call.handOver(own)) {
            return;
        }
        if (seen == null) {
            fill(own, value);
        } else {
            call.transaction().fill(cache, own, () -> fill(own, seen.get().value()));
        }
    }

    private void fill(Load<Object> own, Object value) {
        CompletableFuture<Void> filled = own.complete(cache.storable(value));
        if (call.mayBlock()) {
            CacheguardCache.translating(() -> Futures.join(filled));
        } else {
            filled.exceptionally(error -> {
                System.getLogger("cacheguard")
                        .log(WARNING, "Could not store a result in the cache " + getName(), error);
                return null;
            });
        }
    }

    @Override
    public <T> T get(Object key, Class<T> type) {
        return cache.get(key, type);
    }

    @Override
    public ValueWrapper putIfAbsent(Object key, Object value) {
        return cache.putIfAbsent(key, value);
    }

    @Override
    public void evict(Object key) {
        cache.evict(key, call.transaction());
    }

    @Override
    public boolean evictIfPresent(Object key) {
        return cache.evictIfPresent(key);
    }

    @Override
    public void clear() {
        cache.clear(call.transaction());
    }

    @Override
    public boolean invalidate() {
        return cache.invalidate();
    }

    @Override
    public String getName() {
        return cache.getName();
    }

    @Override
    public Object getNativeCache() {
        return cache.getNativeCache();
    }
}
