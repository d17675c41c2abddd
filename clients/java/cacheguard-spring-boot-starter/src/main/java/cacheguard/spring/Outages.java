package cacheguard.spring;

import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.util.ClassUtils;

/** Makes the error that the application knows an outage by. One that is on Redisson may lack Spring Data Redis. */
final class Outages {
    private Outages() {}

    private static final class OfDataRedis {
        static RuntimeException error(String message, Throwable cause) {
            return new RedisConnectionFailureException(message, cause);
        }
    }

    static RuntimeException error(String message, Throwable cause) {
        return ClassUtils.isPresent(
                        "org.springframework.data.redis.RedisConnectionFailureException",
                        Outages.class.getClassLoader())
                ? OfDataRedis.error(message, cause)
                : new DataAccessResourceFailureException(message, cause);
    }
}
