package cacheguard.spring;

import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.cache.RedisCacheManager;
import reactor.core.publisher.Mono;

/** The bean that evicts every cached result that has a tag, in all caches. */
public final class TagEvictions {
    private final Supplier<Stream<CacheManager>> managers;

    TagEvictions(Supplier<Stream<CacheManager>> managers) {
        this.managers = managers;
    }

    /**
     * Within a transaction, it takes effect at the commit. A Redis cache that is passive, or has cacheguard turned off,
     * stores no tags, and is cleared instead.
     */
    public void evict(String... tags) {
        evict(tags, ThreadTransactions.current());
    }

    /** As {@link #evict}, once it is subscribed to, without blocking, and with the subscriber's transaction. */
    public Mono<Void> evictReactive(String... tags) {
        return Mono.deferContextual(context -> {
            Transaction transaction = ReactiveTransactions.in(context);
            return Mono.<Void>fromRunnable(() -> evict(tags, transaction)).subscribeOn(AsyncResults.BLOCKING);
        });
    }

    private void evict(String[] tags, Transaction transaction) {
        if (transaction == null) {
            evictNow(tags);
        } else {
            transaction.evictAnything(() -> evictNow(tags));
        }
    }

    private void evictNow(String[] tags) {
        managers.get().forEach(manager -> {
            if (manager instanceof Guarded guarded) {
                guarded.guardedCaches().evictTags(tags);
            } else if (manager instanceof RedisCacheManager) {
                manager.getCacheNames().forEach(name -> manager.getCache(name).invalidate());
            }
        });
    }
}
