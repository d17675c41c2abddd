package cacheguard.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Modifier;
import java.util.Arrays;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.StringRedisSerializer;
import org.springframework.util.ReflectionUtils;

/**
 * Why a set-up must stay Spring's own. A protected cache sends its own commands, so it would go around whatever the
 * application has put between a cache and Redis: a tenant, encryption or a wildcard. Each gives a reason, or null.
 */
final class Obstacles {
    private Obstacles() {}

    /** A proxy of its class stands in for it, and could not pass on the call of a final method. */
    static String of(RedisCacheManager manager) {
        Class<?> type = manager.getClass();
        boolean isFinal = Modifier.isFinal(type.getModifiers())
                || Arrays.stream(ReflectionUtils.getUniqueDeclaredMethods(type))
                        .filter(method ->
                                !isSprings(method.getDeclaringClass()) && method.getDeclaringClass() != Object.class)
                        .mapToInt(method -> method.getModifiers())
                        .anyMatch(it -> Modifier.isFinal(it) && Modifier.isPublic(it) && !Modifier.isStatic(it));
        return isFinal ? "its class, or a method of it, is final" : null;
    }

    static String of(Cache cache) {
        if (cache.getClass() != RedisCache.class) {
            return "they are of the class " + cache.getClass().getName();
        }
        RedisCache stock = (RedisCache) cache;
        String sample = "key:\u00e9";
        if (!(serializerOf(stock.getCacheConfiguration().getKeySerializationPair())
                        instanceof StringRedisSerializer keys
                && keys.getClass() == StringRedisSerializer.class
                && Arrays.equals(keys.serialize(sample), sample.getBytes(UTF_8)))) {
            return "their key serializer is not StringRedisSerializer.UTF_8";
        }
        return of(stock.getNativeCache());
    }

    static String of(RedisCacheWriter writer) {
        if (!writer.getClass().getName().equals(RedisCache.class.getPackageName() + ".DefaultRedisCacheWriter")) {
            return "they have a RedisCacheWriter of their own";
        }
        if (!isSprings(new DirectFieldAccessor(writer)
                .getPropertyValue("batchStrategy")
                .getClass())) {
            return "they have a BatchStrategy of their own";
        }
        RedisConnectionFactory factory = factoryOf(writer);
        boolean choosesConnections = factory instanceof LettuceConnectionFactory
                && Arrays.stream(factory.getClass().getMethods())
                        .anyMatch(method -> method.getName().matches("get\\w*Connection")
                                && method.getDeclaringClass() != LettuceConnectionFactory.class
                                && !method.getDeclaringClass().isInterface());
        return choosesConnections ? "their connection factory chooses its own connections" : of(factory);
    }

    static String of(RedisConnectionFactory factory) {
        if (!(factory instanceof LettuceConnectionFactory)) {
            return "it needs Lettuce, and the application connects with "
                    + factory.getClass().getSimpleName();
        }
        // Such a client has no address of its own.
        return new DirectFieldAccessor(factory).getPropertyValue("configuration")
                        instanceof RedisStaticMasterReplicaConfiguration
                ? "it can't find the primary in a static list of primary and replicas"
                : null;
    }

    /** Only for Spring's own writer, which doesn't say which server is its own. */
    static RedisConnectionFactory factoryOf(RedisCacheWriter writer) {
        return (RedisConnectionFactory) new DirectFieldAccessor(writer).getPropertyValue("connectionFactory");
    }

    /** Null if it was not made from a serializer. */
    static Object serializerOf(SerializationPair<?> pair) {
        Object writer = pair.getWriter();
        return isSprings(pair.getClass()) && isSprings(writer.getClass())
                ? new DirectFieldAccessor(writer).getPropertyValue("serializer")
                : null;
    }

    /** Protected caches follow transactions themselves, so they need no such decorator of Spring's. */
    static Cache undecorated(Cache cache) {
        return cache.getClass() == TransactionAwareCacheDecorator.class
                ? ((TransactionAwareCacheDecorator) cache).getTargetCache()
                : cache;
    }

    static boolean isSprings(Class<?> type) {
        return type.getName().startsWith("org.springframework.");
    }
}
