package cacheguard.spring;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.Invalidation;
import cacheguard.OnOutage;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** The protected caches that stand in for those of one {@code RedisCacheManager}. */
public final class GuardedCaches {
    private static final Duration LOCAL_MAX_AGE = Duration.ofMinutes(1);
    private static final Duration TRANSACTION_GRACE = Duration.ofMillis(250);

    private final String managerName;
    private final RedisCacheManager manager;
    private final BeanFactory beans;
    private final Map<String, CacheguardCache> caches = new ConcurrentHashMap<>();
    private volatile boolean isStarted;

    GuardedCaches(String managerName, RedisCacheManager manager, BeanFactory beans) {
        this.managerName = managerName;
        this.manager = manager;
        this.beans = beans;
    }

    /** Connects now, so that a missing module stops the start and not the first request. */
    void start() {
        client();
        beans.getBeanProvider(CacheGate.class).forEach(gate -> get(gate.cacheName()));
        manager.getCacheNames().forEach(this::get);
        isStarted = true;
        caches.values().forEach(this::bindMetrics);
    }

    private Cacheguard client() {
        Object writer = new DirectFieldAccessor(manager).getPropertyValue("cacheWriter");
        DirectFieldAccessor fields = new DirectFieldAccessor(writer);
        // The manager doesn't say which server is its own, and an application can have several.
        Object factory = fields.isReadableProperty("connectionFactory")
                ? fields.getPropertyValue("connectionFactory")
                : beans.getBean(RedisConnectionFactory.class);
        return beans.getBean(Clients.class).of((RedisConnectionFactory) factory);
    }

    Cache get(String name) {
        CacheguardCache known = caches.get(name);
        if (known != null) {
            return known;
        }
        Cache found = manager.getCache(name);
        if (!((found instanceof TransactionAwareCacheDecorator decorator ? decorator.getTargetCache() : found)
                instanceof RedisCache stock)) {
            return found;
        }
        // Outside the lock, since making these beans may use a cache.
        CacheGate gate = beans.getBeanProvider(CacheGate.class).stream()
                .filter(it -> it.cacheName().equals(name))
                .findFirst()
                .orElse(null);
        CacheFallback fallback = beans.getBeanProvider(CacheFallback.class).stream()
                .filter(it -> it.cacheName().equals(name))
                .findFirst()
                .orElse(null);
        CacheguardProperties properties = beans.getBean(CacheguardProperties.class);
        Cacheguard client = client();
        CacheguardCache cache = caches.computeIfAbsent(name, it -> guard(stock, client, properties, gate, fallback));
        if (isStarted) {
            bindMetrics(cache);
        }
        return cache;
    }

    private CacheguardCache guard(
            RedisCache stock,
            Cacheguard client,
            CacheguardProperties properties,
            CacheGate gate,
            CacheFallback fallback) {
        String name = stock.getName();
        StockFormat format = new StockFormat(stock);
        boolean isPassive = properties.of(name, CacheSettings::getPassive, false);
        // Each write has its own TTL, since Spring's may depend on the key and the value.
        CacheBuilder<Object> builder = client.cache(format)
                .noTtl()
                .passive(isPassive)
                .errors(DatabaseErrors::kindOf)
                .stale(properties.of(name, CacheSettings::getStale, Duration.ZERO))
                .refresh(properties.of(name, CacheSettings::getRefresh, Duration.ZERO))
                .invalidation(Invalidation.HARD.withLag(properties.of(name, CacheSettings::getLag, Duration.ZERO)))
                .onOutage(properties.of(name, CacheSettings::getOnOutage, OnOutage.RAISE));
        Optional.ofNullable(properties.of(name, CacheSettings::getMaxWait, null))
                .ifPresent(builder::maxWait);
        Optional.ofNullable(properties.of(name, CacheSettings::getRetry, null)).ifPresent(builder::retry);
        int localEntries = properties.of(name, CacheSettings::getLocalEntries, 0);
        if (localEntries != 0) {
            builder.local(localEntries, properties.of(name, CacheSettings::getLocalMaxAge, LOCAL_MAX_AGE));
        }
        if (gate != null) {
            // A passive cache asks no gate, but must add its ids for the instances that do.
            String prefix = format.key("");
            builder.gate(
                    gate.start(client, prefix), key -> key.startsWith(prefix) ? key.substring(prefix.length()) : null);
        }
        Duration grace = properties.of(name, CacheSettings::getTransactionGrace, TRANSACTION_GRACE);
        return new CacheguardCache(
                stock, format, client, builder.build(), new CacheguardCache.Options(isPassive, grace, fallback));
    }

    private void bindMetrics(CacheguardCache cache) {
        beans.getBeanProvider(MetricsBinder.class).ifAvailable(binder -> binder.bind(managerName, cache));
    }

    /** With the longest lag of any cache, since a tag can be in all of them. */
    void evictTags(String[] tags) {
        CacheguardProperties properties = beans.getBean(CacheguardProperties.class);
        List<CacheSettings> settings = Stream.concat(Stream.of(properties), properties.getCaches().values().stream())
                .toList();
        Duration lag = settings.stream()
                .map(CacheSettings::getLag)
                .filter(Objects::nonNull)
                .max(Comparator.naturalOrder())
                .orElse(Duration.ZERO);
        for (String tag : tags) {
            CacheguardCache.translating(() -> client().invalidateTag(tag, Invalidation.HARD.withLag(lag)));
        }
        caches.values().stream().filter(CacheguardCache::isPassive).forEach(cache -> cache.clearNow());
    }

    /** Keeps Micrometer, which may be missing, out of this class. */
    interface MetricsBinder {
        void bind(String managerName, CacheguardCache cache);
    }
}
