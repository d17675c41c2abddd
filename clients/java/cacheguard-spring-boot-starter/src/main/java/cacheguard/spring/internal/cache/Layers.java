package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.proxy.Reflection;
import cacheguard.spring.internal.redis.Factories;
import cacheguard.spring.internal.redis.RedissonRouter;
import cacheguard.spring.internal.redis.Server;
import cacheguard.spring.internal.redis.Servers;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.util.ClassUtils;

/**
 * What a cache or a manager turns out to be made of.
 *
 * @param server null if none was found
 * @param redissonMap the map or JCache of Redisson's that has its values, or null
 * @param prefix gives the start of its keys, for this thread; null if that is unknown
 * @param defers whether it puts its writes off until a transaction's commit
 * @param isAllSprings whether no code of the application's is between its keys and Redis
 * @param isElsewhere whether it is known not to be in Redis
 */
record Layers(
        Server server,
        Object redissonMap,
        Supplier<String> prefix,
        boolean defers,
        boolean isAllSprings,
        boolean isElsewhere) {
    static final String DEFERRING = "org.springframework.cache.transaction.TransactionAwareCacheDecorator";

    /** {@code factories} is null without Spring Data Redis. */
    static Layers of(Object root, Factories factories, Servers servers) {
        List<Reflection.Held> held = Reflection.partsOf(
                root, part -> isLayer(part, root) || factories != null && Factories.isOnTheWay(part));
        List<Object> all = Stream.concat(Stream.of(root), held.stream().map(Reflection.Held::value))
                .toList();
        List<Object> maps = all.stream()
                .filter(part -> Reflection.isA(part, "org.redisson.RedissonObject"))
                .toList();
        Server server = factories == null ? null : factories.serverAmong(held);
        boolean isBeside = server == null && !maps.isEmpty();
        boolean isAllSprings = all.stream().allMatch(Layers::isSprings);
        return new Layers(
                isBeside ? RedissonRouter.serverOf(maps.get(0), servers) : server,
                isBeside && root instanceof Cache ? maps.get(0) : null,
                server == null ? null : DataRedis.prefixAmong(all),
                all.stream().anyMatch(part -> Reflection.isA(part, DEFERRING)),
                isAllSprings,
                server == null
                        && !isBeside
                        && isAllSprings
                        && (factories == null || all.stream().noneMatch(Factories::isOnTheWay)));
    }

    /** A cache's reference to its manager would lead to other caches. */
    private static boolean isLayer(Object part, Object root) {
        return part instanceof Cache
                || part instanceof CacheManager && root instanceof CacheManager
                || Reflection.isA(part, "org.redisson.RedissonObject");
    }

    private static boolean isSprings(Object part) {
        return ClassUtils.getUserClass(part).getName().matches("org\\.(springframework|redisson)\\..*");
    }

    /** Keeps Spring Data Redis, which may be missing, out of this class. */
    private static final class DataRedis {
        static Supplier<String> prefixAmong(List<Object> parts) {
            for (Object part : parts) {
                if (part instanceof RedisCache cache) {
                    RedisCacheConfiguration configuration = cache.getCacheConfiguration();
                    String name = cache.getName();
                    return () -> configuration.usePrefix() ? configuration.getKeyPrefixFor(name) : "";
                }
            }
            return null;
        }
    }
}
