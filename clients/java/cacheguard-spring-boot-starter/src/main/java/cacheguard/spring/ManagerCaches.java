package cacheguard.spring;

import cacheguard.OnOutage;
import cacheguard.Invalidation;
import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.internal.cache.CacheFace;
import static java.lang.System.Logger.Level.WARNING;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.util.ReflectionUtils;

/** The protected caches that stand in for those of one {@code RedisCacheManager}. */
public final class ManagerCaches {
    private static final Duration LOCAL_MAX_AGE = Duration.ofMinutes(1);
    private static final Duration TRANSACTION_GRACE = Duration.ofMillis(250);

    private final String managerName;
    private final RedisCacheManager manager;
    private final BeanFactory beans;
    /** By the cache that the manager gave, since one name can stand for another cache on each call. */
    private final Map<Cache, CacheguardCache> caches = new ConcurrentHashMap<>();

    private final Set<String> reasonsGiven = ConcurrentHashMap.newKeySet();
    private volatile boolean isStarted;

    ManagerCaches(String managerName, RedisCacheManager manager, BeanFactory beans) {
        this.managerName = managerName;
        this.manager = manager;
        this.beans = beans;
    }

    static void warn(String managerName, String reason) {
        System.getLogger("cacheguard")
                .log(WARNING, "cacheguard doesn't protect the caches of " + managerName + ", since " + reason);
    }

    private void leaveStock(String reason) {
        if (reasonsGiven.add(reason)) {
            warn(managerName, reason);
        }
    }

    /**
     * Connects now, so that a missing module stops the start and not the first request. It asks {@code getCache} only
     * for a gate's cache, since that may need a request's tenant.
     */
    void start() {
        Optional.ofNullable(obstacleToNewCaches()).ifPresentOrElse(this::leaveStock, this::defaultClient);
        beans.getBeanProvider(CacheGate.class).forEach(gate -> get(gate.cacheName()));
        manager.getCacheNames().forEach(name -> standIn(name, ask("lookupCache", String.class, name)));
        isStarted = true;
        caches.values().forEach(this::bindMetrics);
    }

    /** Most caches are made at their first use. A sample, which the manager doesn't keep, shows what they will be. */
    private String obstacleToNewCaches() {
        try {
            Cache sample = ask("getMissingCache", String.class, "cacheguard");
            if (sample != null) {
                return Obstacles.of(Obstacles.undecorated(ask("decorateCache", Cache.class, sample)));
            }
        } catch (RuntimeException refused) {
            // The manager knows no such name, or needs a request. Each cache is still judged when it is first used.
        }
        return Obstacles.of(defaultWriter());
    }

    /** Calls one of the manager's protected methods. */
    private Cache ask(String name, Class<?> parameter, Object argument) {
        Method method = ReflectionUtils.findMethod(RedisCacheManager.class, name, parameter);
        ReflectionUtils.makeAccessible(method);
        return (Cache) ReflectionUtils.invokeMethod(method, manager, argument);
    }

    private RedisCacheWriter defaultWriter() {
        return (RedisCacheWriter) new DirectFieldAccessor(manager).getPropertyValue("cacheWriter");
    }

    /** Null if that writer's caches are left stock. */
    private Cacheguard defaultClient() {
        return Obstacles.of(defaultWriter()) == null ? clientOf(defaultWriter()) : null;
    }

    private Cacheguard clientOf(RedisCacheWriter writer) {
        return beans.getBean(Clients.class).of(Obstacles.factoryOf(writer));
    }

    Cache get(String name) {
        Cache found = manager.getCache(name);
        CacheguardCache known = found == null ? null : caches.get(Obstacles.undecorated(found));
        return known != null ? known : standIn(name, found);
    }

    private Cache standIn(String name, Cache found) {
        Cache stock = found == null ? null : Obstacles.undecorated(found);
        // The manager may have passed the question on to another that is protected.
        if (stock == null || stock instanceof CacheguardCache) {
            return found;
        }
        String obstacle = Obstacles.of(stock);
        Cache kept = obstacle == null ? ask("lookupCache", String.class, name) : null;
        boolean isRenamed = kept == null || Obstacles.undecorated(kept) != stock;
        if (obstacle == null && isRenamed && Obstacles.undecorated(manager.getCache(name)) != stock) {
            obstacle = "it makes a new cache for each call";
        }
        if (obstacle != null) {
            leaveStock(obstacle);
            return found;
        }
        // Outside the lock, since making these beans may use a cache. A gate lists its ids for no tenant in particular.
        List<String> names = List.of(stock.getName(), name);
        CacheGate gate = beans.getBeanProvider(CacheGate.class).stream()
                .filter(it -> !isRenamed && it.cacheName().equals(name))
                .findFirst()
                .orElse(null);
        CacheFallback fallback = beans.getBeanProvider(CacheFallback.class).stream()
                .filter(it -> names.contains(it.cacheName()))
                .findFirst()
                .orElse(null);
        CacheguardProperties properties = beans.getBean(CacheguardProperties.class);
        Cacheguard client = clientOf(((RedisCache) stock).getNativeCache());
        CacheguardCache cache = caches.computeIfAbsent(
                stock, it -> guard((RedisCache) stock, names, client, properties, gate, fallback));
        if (isStarted) {
            bindMetrics(cache);
        }
        return cache;
    }

    private CacheguardCache guard(
            RedisCache stock,
            List<String> names,
            Cacheguard client,
            CacheguardProperties properties,
            CacheGate gate,
            CacheFallback fallback) {
        StockFormat format = new StockFormat(stock);
        // Each write has its own TTL, since Spring's may depend on the key and the value.
        CacheBuilder<Object> builder = client.cache(format)
                .noTtl()
                .errors(DatabaseErrors::kindOf)
                .stale(properties.of(names, CacheSettings::getStale, Duration.ZERO))
                .refresh(properties.of(names, CacheSettings::getRefresh, Duration.ZERO))
                .invalidation(Invalidation.HARD.withLag(properties.of(names, CacheSettings::getLag, Duration.ZERO)))
                .onOutage(properties.of(names, CacheSettings::getOnOutage, OnOutage.RAISE));
        Optional.ofNullable(properties.of(names, CacheSettings::getMaxWait, null))
                .ifPresent(builder::maxWait);
        Optional.ofNullable(properties.of(names, CacheSettings::getRetry, null)).ifPresent(builder::retry);
        int localEntries = properties.of(names, CacheSettings::getLocalEntries, 0);
        if (localEntries != 0) {
            builder.local(localEntries, properties.of(names, CacheSettings::getLocalMaxAge, LOCAL_MAX_AGE));
        }
        GatedKeys gated = gate == null ? null : new GatedKeys(format);
        if (gate != null) {
            builder.gate(gate.start(client, gated.prefix()), gated::idOf);
        }
        Duration grace = properties.of(names, CacheSettings::getTransactionGrace, TRANSACTION_GRACE);
        return new CacheguardCache(
                stock,
                format,
                client,
                (CacheFace<Object>) builder.build(),
                new CacheguardCache.Options(grace, fallback, gated));
    }

    private void bindMetrics(CacheguardCache cache) {
        beans.getBeanProvider(MetricsBinder.class).ifAvailable(binder -> binder.bind(managerName, cache));
    }

    /** The steps that evict these tags, with the longest lag of any cache, since a tag can be in all of them. */
    List<Runnable> evictionOf(String[] tags) {
        CacheguardProperties properties = beans.getBean(CacheguardProperties.class);
        Duration lag = Stream.concat(Stream.of(properties), properties.getCaches().values().stream())
                .map(CacheSettings::getLag)
                .filter(Objects::nonNull)
                .max(Comparator.naturalOrder())
                .orElse(Duration.ZERO);
        List<Runnable> steps = new ArrayList<>();
        Stream.concat(
                        Stream.ofNullable(defaultClient()),
                        caches.values().stream().map(CacheguardCache::client))
                .distinct()
                .forEach(client -> Stream.of(tags)
                        .forEach(tag -> steps.add(() -> CacheguardCache.translating(
                                () -> client.invalidateTag(tag, Invalidation.HARD.withLag(lag))))));
        return steps;
    }

    /** Keeps Micrometer, which may be missing, out of this class. */
    interface MetricsBinder {
        void bind(String managerName, CacheguardCache cache);
    }
}
