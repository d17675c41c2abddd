package cacheguard.spring;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;
import reactor.core.publisher.Mono;

/** The bean that evicts every cached result that has a tag, in all caches. */
public final class TagEvictions {
    private final Supplier<Stream<CacheManager>> managers;
    private final boolean isEnabled;

    TagEvictions(Supplier<Stream<CacheManager>> managers, boolean isEnabled) {
        this.managers = managers;
        this.isEnabled = isEnabled;
    }

    /**
     * Within a transaction, it takes effect at the commit. With cacheguard turned off, a Redis cache stores no tags,
     * and is cleared instead.
     *
     * @throws IllegalStateException if such a cache has no key prefix, so that clearing it would empty the database
     */
    public void evict(String... tags) {
        run(evictionOf(tags), ThreadTransactions.current());
    }

    /** As {@link #evict}, once it is subscribed to, without blocking, and with the subscriber's transaction. */
    public Mono<Void> evictReactive(String... tags) {
        return Mono.deferContextual(context -> {
            Transaction transaction = ReactiveTransactions.in(context);
            Runnable eviction = evictionOf(tags);
            return Mono.<Void>fromRunnable(() -> run(eviction, transaction)).subscribeOn(AsyncResults.BLOCKING);
        });
    }

    private static void run(Runnable eviction, Transaction transaction) {
        if (transaction == null) {
            eviction.run();
        } else {
            transaction.evictAnything(eviction);
        }
    }

    private Runnable evictionOf(String[] tags) {
        List<Runnable> steps = new ArrayList<>();
        managers.get().forEach(manager -> {
            if (manager instanceof ProtectedManager guarded) {
                steps.addAll(guarded.managerCaches().evictionOf(tags));
            } else if (!isEnabled && manager instanceof RedisCacheManager) {
                for (String name : manager.getCacheNames()) {
                    Cache cache = manager.getCache(name);
                    checkHasPrefix(cache);
                    steps.add(cache::invalidate);
                }
            }
        });
        return () -> steps.forEach(Runnable::run);
    }

    private static void checkHasPrefix(Cache cache) {
        if (Obstacles.undecorated(cache) instanceof RedisCache stock
                && !(stock.getCacheConfiguration().usePrefix()
                        && !stock.getCacheConfiguration()
                                .getKeyPrefixFor(stock.getName())
                                .isEmpty())) {
            throw new IllegalStateException("The cache " + cache.getName()
                    + " stores no tags, and has no key prefix by which it could be cleared. Evict its keys instead");
        }
    }
}
