package cacheguard.spring;

import cacheguard.CacheguardException;
import cacheguard.internal.cache.Lookup;
import cacheguard.internal.cache.Load;
import cacheguard.internal.transport.Futures;
import static java.lang.System.Logger.Level.WARNING;

import cacheguard.spring.StockFormat.Encoded;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.Cache;

/** A cache as one operation of one call sees it. It keeps the load between Spring's {@code get} and its {@code put}. */
final class CallView implements Cache {
    private final CacheguardCache cache;
    private final Call call;
    /** It is a {@code @Cacheable}'s, whose put is the result of a read. */
    private final boolean isRead;

    /** The view of the operation's next cache, or null. */
    private final CallView next;

    private volatile Load<Object> load;
    // As the caller's thread had them. A load can end on another.
    private String callersName;
    private List<String> ownTags;
    private Duration idleTime;
    /** The call that was loading the key already, and will store this one's result. Null for none. */
    private Call outerLayer;

    CallView(CacheguardCache cache, Call call, boolean isRead, CallView next) {
        this.next = next;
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

    /** For what {@link Transaction#seen} gives. */
    static CompletableFuture<Lookup<Object>> orElse(
            CompletableFuture<Lookup<Object>> seen, Supplier<CompletableFuture<Lookup<Object>>> ask) {
        return seen == null
                ? ask.get()
                : seen.thenCompose(known -> known == null ? ask.get() : CompletableFuture.completedFuture(known));
    }

    /** As {@link Transaction#seen}. */
    private CompletableFuture<Lookup<Object>> withoutRedis(String name) {
        outerLayer = call.loaderOf(name);
        return outerLayer != null
                ? CompletableFuture.completedFuture(Lookup.miss())
                : cache.seenBy(call.transaction(), name);
    }

    private Lookup<Object> despite(Object key, Throwable error) {
        Lookup<Object> fallback = cache.despite(key, error);
        call.distrustResult();
        return fallback;
    }

    /** The caller that wins a refresh sees a miss, and so reloads on its own thread, with its own context. */
    private ValueWrapper adopt(String name, Lookup<Object> lookup) {
        if (lookup.load() == null) {
            return cache.hit(name, idleTime, lookup);
        }
        load = lookup.load();
        call.take(lookup);
        return null;
    }

    /** Gives the key in Redis. */
    private String begin(Object key) {
        ownTags = cache.ownTags();
        idleTime = cache.format().idleTime(key);
        callersName = cache.keyToLoad(key);
        return callersName;
    }

    @Override
    public ValueWrapper get(Object key) {
        String name = begin(key);
        Lookup<Object> lookup;
        try {
            lookup = call.isAlone() ? cache.lookups().lookUp(name) : lookUp(name);
        } catch (CacheguardException error) {
            lookup = despite(key, error);
        }
        return adopt(name, lookup);
    }

    private Lookup<Object> lookUp(String name) {
        CompletableFuture<Lookup<Object>> seen = withoutRedis(name);
        Lookup<Object> own = seen == null ? null : Futures.join(seen);
        if (own != null) {
            return own;
        }
        // A call that has one cache's lease never waits for another's, which could be held by a call that waits for it.
        return call.asParent(() -> call.hasLoad()
                ? cache.lookups().tryLookUp(name)
                : cache.lookups().lookUp(name));
    }

    @Override
    public CompletableFuture<ValueWrapper> retrieve(Object key) {
        String name = begin(key);
        // On the caller's thread, since a prefix can depend on it.
        Supplier<CompletableFuture<Void>> leaseLater = next == null ? null : next.leaser(key);
        CompletableFuture<ValueWrapper> found = new CompletableFuture<>();
        // Not a dependent of the result, which would skip the taking of a lease once the result was cancelled.
        Futures.forward(
                call.wanted()
                        .thenCompose(now -> orElse(withoutRedis(name), () -> lookUpAsync(name)))
                        .exceptionally(error -> despite(key, error))
                        .thenApply(lookup -> adopt(name, lookup))
                        .thenCompose(value -> load == null || leaseLater == null
                                ? CompletableFuture.completedFuture(value)
                                : leaseLater.get().thenApply(done -> value)),
                found);
        return found;
    }

    private CompletableFuture<Lookup<Object>> lookUpAsync(String name) {
        CompletableFuture<Lookup<Object>> lookup =
                call.asParent(() -> cache.lookups().lookUpAsync(name));
        call.await(lookup);
        return lookup;
    }

    /**
     * For a future, Spring asks only the first of several caches, though it fills them all. This takes the others'
     * leases.
     */
    private Supplier<CompletableFuture<Void>> leaser(Object key) {
        String name = begin(key);
        Supplier<CompletableFuture<Void>> later =
                next == null ? () -> CompletableFuture.completedFuture(null) : next.leaser(key);
        return () -> orElse(
                        withoutRedis(name),
                        () -> call.asParent(() -> cache.lookups().tryLookUpAsync(name)))
                .handle((lookup, error) -> error == null && lookup.load() != null ? adopt(name, lookup) : null)
                .thenCompose(done -> later.get());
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
        // As from Spring's own cache, this caller gets no more than a hit would.
        Encoded encoded = cache.format().encoded(key, value);
        store(encoded);
        return unchecked(cache.format().decode(encoded.bytes()));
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
        if (isRead) {
            // A future ends on another thread. If that has another tenant, or none, the row may not be the caller's.
            if (call.mayBlock() || cache.format().key(key).equals(callersName)) {
                store(cache.format().encoded(key, value));
            }
        } else if (call.isDistrusted()) {
            evict(key);
        } else {
            Change put = cache.putOf(key, value, call.tags());
            call.write(
                    it -> cache.apply(put, it), (errors, error) -> errors.handleCachePutError(error, this, key, value));
        }
    }

    private void store(Encoded value) {
        if (outerLayer != null) {
            outerLayer.addTags(call.tags());
        }
        Load<Object> own = load;
        // Without a lease, nothing shows that the value is still current.
        if (own == null || call.isDistrusted()) {
            return;
        }
        List<String> tags = call.tags();
        own.tag(Stream.concat(tags.stream(), ownTags.stream()).toArray(String[]::new));
        if (!call.handOver(own)) {
            return;
        }
        Transaction transaction = call.transaction();
        if (transaction == null || transaction.isReadOnly()) {
            fill(own, value);
        } else {
            transaction.fill(cache, new Change.Fill(own, value, !tags.isEmpty(), () -> fill(own, value)));
        }
    }

    private void fill(Load<Object> own, Encoded value) {
        Duration ttl = value.ttlLeft();
        if (Encoded.isOver(ttl)) {
            own.cancel();
            return;
        }
        Optional.ofNullable(ttl).ifPresent(own::ttl);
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
        Change eviction = cache.evictionOf(key);
        call.write(it -> cache.apply(eviction, it), (errors, error) -> errors.handleCacheEvictError(error, this, key));
    }

    @Override
    public boolean evictIfPresent(Object key) {
        Change eviction = cache.evictionOf(key);
        call.repeatAtCommit(transaction -> transaction.write(cache, eviction));
        return cache.evictIfPresent(key);
    }

    @Override
    public void clear() {
        Runnable clearing = cache.clearing();
        call.write(it -> cache.clear(clearing, it), (errors, error) -> errors.handleCacheClearError(error, this));
    }

    @Override
    public boolean invalidate() {
        Runnable clearing = cache.clearing();
        call.repeatAtCommit(transaction -> transaction.clear(cache, clearing));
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
