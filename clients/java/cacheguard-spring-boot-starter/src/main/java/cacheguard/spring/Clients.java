package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.CacheguardException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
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
        if (!(factory instanceof LettuceConnectionFactory lettuce)) {
            throw new IllegalStateException("cacheguard needs Lettuce, and this application connects with "
                    + factory.getClass().getSimpleName()
                    + ". Set spring.data.redis.client-type=lettuce, or cacheguard.enabled=false");
        }
        // Such a client has no address of its own.
        if (new DirectFieldAccessor(lettuce).getPropertyValue("configuration")
                instanceof RedisStaticMasterReplicaConfiguration) {
            throw new IllegalStateException(
                    "cacheguard can't find the primary in a static list of primary and replicas."
                            + " Connect to the primary, through Sentinel or to a cluster, or set cacheguard.enabled=false");
        }
        try {
            return Cacheguard.builder()
                    .client(lettuce::getRequiredNativeClient)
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
