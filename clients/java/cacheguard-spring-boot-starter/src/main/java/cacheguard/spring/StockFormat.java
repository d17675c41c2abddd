package cacheguard.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.Codec;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.Arrays;
import org.springframework.cache.support.NullValue;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.util.ReflectionUtils;

/** The keys, bytes and TTLs of Spring's own cache, so that what either wrote is a hit for the other. */
final class StockFormat implements Codec<Object> {
    // They are protected, and an application's subclass may override them.
    private static final Method CREATE_KEY = method("createCacheKey", Object.class);
    private static final Method SERIALIZE_KEY = method("serializeCacheKey", String.class);
    private static final Method TO_STORE_VALUE = method("toStoreValue", Object.class);
    private static final Method SERIALIZE = method("serializeCacheValue", Object.class);
    private static final Method DESERIALIZE = method("deserializeCacheValue", byte[].class);

    private final RedisCache stock;

    StockFormat(RedisCache stock) {
        this.stock = stock;
        String sample = "key:\u00e9";
        if (!Arrays.equals(
                (byte[]) ReflectionUtils.invokeMethod(SERIALIZE_KEY, stock, sample), sample.getBytes(UTF_8))) {
            throw new IllegalStateException("cacheguard needs keys to be UTF-8 text, and the cache " + stock.getName()
                    + " has another key serializer. Use StringRedisSerializer, or set cacheguard.enabled=false");
        }
    }

    private static Method method(String name, Class<?> parameter) {
        Method method = ReflectionUtils.findMethod(RedisCache.class, name, parameter);
        ReflectionUtils.makeAccessible(method);
        return method;
    }

    String key(Object key) {
        return (String) ReflectionUtils.invokeMethod(CREATE_KEY, stock, key);
    }

    /** Null for none. */
    Duration ttl(Object key, Object value) {
        Duration ttl = stock.getCacheConfiguration().getTtlFunction().getTimeToLive(key, value);
        return ttl == null || ttl.isZero() || ttl.isNegative() ? null : ttl;
    }

    /** The TTL that a hit starts again, or null. */
    Duration idleTime(Object key) {
        return stock.getCacheConfiguration().isTimeToIdleEnabled() ? ttl(key, null) : null;
    }

    void checkNullIsAllowed(Object value) {
        ReflectionUtils.invokeMethod(TO_STORE_VALUE, stock, value);
    }

    @Override
    public byte[] encode(Object value) {
        return (byte[]) ReflectionUtils.invokeMethod(SERIALIZE, stock, value);
    }

    @Override
    public Object decode(byte[] bytes) {
        Object value = ReflectionUtils.invokeMethod(DESERIALIZE, stock, bytes.clone());
        return value instanceof NullValue ? null : value;
    }
}
