package cacheguard.spring.internal.cache;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;

/** One of the application's caches, as one operation of one call sees it. */
abstract class View implements Cache {
    protected final Cache cache;
    protected final Protection protection;
    protected final Call call;
    /** It is a {@code @Cacheable}'s, whose put is the result of a read. */
    protected final boolean isRead;

    View(Cache cache, Protection protection, Call call, boolean isRead) {
        this.cache = cache;
        this.protection = protection;
        this.call = call;
        this.isRead = isRead;
    }

    /** Before the commit of a transaction that the method has begun, since its own write comes after that. */
    abstract CompletableFuture<?> announce(Object keyOrNullForAll);

    @SuppressWarnings("unchecked")
    static <T> T valueIn(ValueWrapper found) {
        return (T) found.get();
    }

    static Supplier<Object> withoutResult(Runnable work) {
        return () -> {
            work.run();
            return null;
        };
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
    public String getName() {
        return cache.getName();
    }

    @Override
    public Object getNativeCache() {
        return cache.getNativeCache();
    }
}
