package cacheguard.spring;

import cacheguard.CacheguardException;
import cacheguard.Cacheguard;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** One client for each of the application's connection factories. */
final class Clients implements AutoCloseable {
    private final Map<RedisConnectionFactory, Cacheguard> byFactory = new ConcurrentHashMap<>();
    private final CacheguardProperties properties;

    Clients(CacheguardProperties properties) {
        this.properties = properties;
    }

    Cacheguard of(RedisConnectionFactory factory) {
        return byFactory.computeIfAbsent(factory, this::connect);
    }

    private Cacheguard connect(RedisConnectionFactory factory) {
        String obstacle = Obstacles.of(factory);
        if (obstacle != null) {
            throw new IllegalStateException("cacheguard can't connect, since " + obstacle);
        }
        try {
            return Cacheguard.builder()
                    .client(((LettuceConnectionFactory) factory)::getRequiredNativeClient)
                    .timeout(properties.getTimeout())
                    .maxWaiters(properties.getMaxWaiters())
                    .maxOutageLoads(properties.getMaxOutageLoads())
                    .build();
        } catch (CacheguardException error) {
            throw new IllegalStateException(
                    error.getMessage() + ". To start without it, set cacheguard.enabled=false", error);
        }
    }

    /** Throws if a server is down or lacks the module. */
    void check() {
        byFactory.values().forEach(Cacheguard::check);
    }

    int queued() {
        return byFactory.values().stream().mapToInt(Cacheguard::queued).sum();
    }

    @Override
    public void close() {
        byFactory.values().forEach(Cacheguard::close);
    }
}
