package cacheguard.spring;

import cacheguard.Codec;
import java.lang.reflect.Method;
import java.time.Duration;
import org.springframework.cache.support.NullValue;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.util.ReflectionUtils;

/**
 * The keys, bytes and TTLs of Spring's own cache, so that what either wrote is a hit for the other. Each may depend on
 * the thread that asks, as a tenant does, so they are asked for when a call is made, and never at its commit.
 */
final class StockFormat implements Codec<Object> {
    // They are protected.
    private static final Method CREATE_KEY = method("createCacheKey", Object.class);
    private static final Method TO_STORE_VALUE = method("toStoreValue", Object.class);
    private static final Method SERIALIZE = method("serializeCacheValue", Object.class);
    private static final Method DESERIALIZE = method("deserializeCacheValue", byte[].class);

    private final RedisCache stock;
    private final boolean isPure;

    /** A value as it was when it was given. {@code ttl} is null for none. */
    record Encoded(byte[] bytes, boolean isNull, Duration ttl, long madeNanos) {
        /** Null for none. A commit that comes late doesn't give a token a longer life. */
        Duration ttlLeft() {
            return ttl == null ? null : ttl.minusMillis((System.nanoTime() - madeNanos) / 1_000_000);
        }

        static boolean isOver(Duration left) {
            return left != null && (left.isZero() || left.isNegative());
        }
    }

    StockFormat(RedisCache stock) {
        this.stock = stock;
        Object serializer = Obstacles.serializerOf(stock.getCacheConfiguration().getValueSerializationPair());
        isPure = serializer != null && Obstacles.isSprings(serializer.getClass());
    }

    private static Method method(String name, Class<?> parameter) {
        Method method = ReflectionUtils.findMethod(RedisCache.class, name, parameter);
        ReflectionUtils.makeAccessible(method);
        return method;
    }

    String key(Object key) {
        return (String) ReflectionUtils.invokeMethod(CREATE_KEY, stock, key);
    }

    String prefix() {
        return key("");
    }

    /** Null for none. */
    private Duration ttl(Object key, Object value) {
        Duration ttl = stock.getCacheConfiguration().getTtlFunction().getTimeToLive(key, value);
        return ttl == null || ttl.isZero() || ttl.isNegative() ? null : ttl;
    }

    /** The TTL that a hit starts again, or null. */
    Duration idleTime(Object key) {
        return stock.getCacheConfiguration().isTimeToIdleEnabled() ? ttl(key, null) : null;
    }

    /** Throws for a null, unless the cache allows it. */
    Encoded encoded(Object key, Object value) {
        Object storable = ReflectionUtils.invokeMethod(TO_STORE_VALUE, stock, value);
        byte[] bytes = (byte[]) ReflectionUtils.invokeMethod(SERIALIZE, stock, storable);
        return new Encoded(bytes, value == null, ttl(key, value), System.nanoTime());
    }

    /** It is only ever given an {@link Encoded}. */
    @Override
    public byte[] encode(Object value) {
        return ((Encoded) value).bytes();
    }

    @Override
    public Object decode(byte[] bytes) {
        Object value = ReflectionUtils.invokeMethod(DESERIALIZE, stock, bytes.clone());
        return value instanceof NullValue ? null : value;
    }

    @Override
    public boolean isPure() {
        return isPure;
    }
}
