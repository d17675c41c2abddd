package cacheguard.spring.internal.redis;

import cacheguard.spring.internal.proxy.Reflection;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import org.springframework.data.redis.core.types.Expiration;
import org.springframework.data.redis.util.ByteUtils;
import org.springframework.util.ReflectionUtils;

/**
 * The arguments of a write that always sets a value. Spring Data has many forms of it, which differ between versions.
 *
 * @param ttl null for none
 */
record Store(byte[] value, Duration ttl) {
    private static final ClassValue<Object> UPSERT = new ClassValue<>() {
        @Override
        protected Object computeValue(Class<?> condition) {
            Method upsert = ReflectionUtils.findMethod(condition, "upsert");
            return upsert == null ? condition : Reflection.call(null, upsert);
        }
    };

    /** Null if the write has a condition, or its TTL is anything but a length of time. The key comes first. */
    static Store of(String command, Object[] arguments) {
        byte[] value = null;
        Duration ttl = null;
        for (Object argument : Arrays.asList(arguments).subList(1, arguments.length)) {
            if (argument instanceof byte[] || argument instanceof ByteBuffer) {
                value = bytesOf(argument);
            } else if (argument instanceof Long time) {
                ttl = command.equals("setEx") ? Duration.ofSeconds(time) : Duration.ofMillis(time);
            } else if (argument instanceof Expiration time && !time.isKeepTtl() && !time.isUnixTimestamp()) {
                ttl = time.isPersistent() ? null : Duration.ofMillis(time.getExpirationTimeInMilliseconds());
            } else if (argument == null || argument != UPSERT.get(argument.getClass())) {
                return null;
            }
        }
        return value == null || ttl != null && ttl.compareTo(Duration.ZERO) <= 0 ? null : new Store(value, ttl);
    }

    static byte[] bytesOf(Object argument) {
        return argument instanceof ByteBuffer buffer ? ByteUtils.getBytes(buffer) : (byte[]) argument;
    }
}
