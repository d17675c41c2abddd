package cacheguard;

import cacheguard.internal.cache.Lookup;
import java.time.Duration;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/**
 * Reads through Redis, so that of all the callers in all processes that miss a key, one queries. A null value means "no
 * such row", and is cached too.
 *
 * <p>Every read can throw {@link UnavailableException} and {@link OutageException}. An interrupt, or cancelling a
 * future, hands the load to the next waiter. Futures complete on the library's threads, never on Netty's.
 *
 * @param <V> the type of the values
 */
public interface GuardedCache<V> {
    /** The key's value. If this caller is the one to load it, the loader runs on this thread. */
    V get(String key, Loader<V> loader);

    /**
     * As {@link #get}. The loader is called on another thread, and an old value is given without waiting for its
     * reload.
     */
    CompletableFuture<V> getAsync(String key, Loader<? extends CompletionStage<V>> loader);

    /**
     * The values of several keys, with one query for those that this caller is to load. If it has to wait for others'
     * loads and inherits some, it calls the loader again.
     */
    Page<V> getAll(Collection<String> keys, BatchLoader<Map<String, V>> loader);

    /** As {@link #getAll}, with the differences of {@link #getAsync}. */
    CompletableFuture<Page<V>> getAllAsync(
            Collection<String> keys, BatchLoader<? extends CompletionStage<Map<String, V>>> loader);

    /** What the key holds now, without a load or a wait. A stale value, or one that can't be decoded, is a miss. */
    Lookup<V> peek(String key);

    /** As {@link #peek}, without blocking. */
    CompletableFuture<Lookup<V>> peekAsync(String key);

    /**
     * Stores a value, or with null "no such row", and voids any load of the key. If Redis is down, an invalidation is
     * queued.
     */
    Delivery put(String key, V value);

    /** As {@link #put(String, Object)}, with tags, and a TTL of its own unless that is null. */
    Delivery put(String key, V value, Duration ttl, Collection<String> tags);

    /** As {@link #put(String, Object, Duration, Collection)}, without blocking. */
    CompletableFuture<Delivery> putAsync(String key, V value, Duration ttl, Collection<String> tags);

    /** Stores a value at once, without jitter, unless the key has a fresh value or null. Returns whether it did. */
    boolean putIfAbsent(String key, V value, Duration ttl);

    /** Gives a fresh value a new fresh time. The result says whether there was one. */
    CompletableFuture<Boolean> touchAsync(String key, Duration ttl);

    /** Invalidates keys with this cache's options. Call it after the commit, or inside a {@link UnitOfWork}. */
    Delivery invalidate(String... keys);

    /** Invalidates whatever carries the tag, in any cache, with this cache's options. */
    Delivery invalidateTag(String tag);

    /** The options of this cache's invalidations. */
    Invalidation invalidation();

    /** Its counters, which go on counting. */
    CacheStats stats();
}
