package cacheguard.spring.internal.redis;

import cacheguard.spring.internal.proxy.Overlay;
import cacheguard.spring.internal.proxy.Reflection;
import java.util.Arrays;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.springframework.cglib.proxy.Factory;
import org.springframework.data.redis.cache.BatchStrategy;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.RedisAccessor;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.listener.KeyspaceEventMessageListener;

/** Gives each of the application's connection factories an overlay, and finds the one that a cache or template uses. */
public final class Factories {
    private static final String LETTUCE = "org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory";
    private static final String JEDIS = "org.springframework.data.redis.connection.jedis.JedisConnectionFactory";
    private static final String REDISSON = "org.redisson.spring.data.connection.RedissonConnectionFactory";
    private static final Pattern CHOOSES_CONNECTIONS = Pattern.compile(
            "get\\w*Connection|doCreate.*|createRedis.*|createCluster|fetchJedis.*|postProcessConnection");

    private final Servers servers;
    private final Map<Object, Object> overlaid = Collections.synchronizedMap(new IdentityHashMap<>());

    public Factories(Servers servers) {
        this.servers = servers;
    }

    /** Null for anything but the factory of a known client. One that delegates to such a factory needs nothing. */
    private static String clientOf(Object object) {
        return object instanceof RedisConnectionFactory && !(object instanceof Factory)
                ? Stream.of(LETTUCE, JEDIS, REDISSON)
                        .filter(name -> Reflection.isA(object, name))
                        .findFirst()
                        .orElse(null)
                : null;
    }

    /** What to use in place of {@code bean}, which may be anything. */
    public Object overlay(Object bean) {
        if (bean instanceof RedisTemplate<?, ?> template && template.getConnectionFactory() != null) {
            template.setConnectionFactory((RedisConnectionFactory) overlay(template.getConnectionFactory()));
        } else if (bean instanceof KeyspaceEventMessageListener) {
            servers.heedExpiries();
        }
        String client = clientOf(bean);
        return client == null
                ? bean
                : overlaid.computeIfAbsent(bean, it -> makeOverlay((RedisConnectionFactory) bean, client));
    }

    private Object makeOverlay(RedisConnectionFactory factory, String client) {
        Server server = serverOf(factory, client);
        boolean choosesConnections = Stream.<Class<?>>iterate(
                        factory.getClass(), it -> !it.getName().equals(client), Class::getSuperclass)
                .flatMap(type -> Arrays.stream(type.getDeclaredMethods()))
                .anyMatch(
                        method -> CHOOSES_CONNECTIONS.matcher(method.getName()).matches());
        if (choosesConnections || !Overlay.fits(factory)) {
            server.leaveStock(
                    "its connection factory " + (choosesConnections ? "chooses its own connections" : "is final"));
            return factory;
        }
        return new FactoryOverlay(factory, server, servers).face();
    }

    private Server serverOf(Object factory, String client) {
        return servers.of(factory, () -> switch (client) {
            case LETTUCE -> LettuceConnector.of(factory);
            case JEDIS -> JedisRouter.connectorOf(factory);
            default -> RedissonRouter.connectorOf(factory);
        });
    }

    /** Whether it may be on the way from a cache to its connections. */
    public static boolean isOnTheWay(Object part) {
        return part instanceof RedisCacheWriter
                || part instanceof BatchStrategy
                || part instanceof RedisAccessor
                || part instanceof RedisConnectionFactory;
    }

    /** The server of the first factory among these parts, or null. A factory that is no bean gets its overlay now. */
    public Server serverAmong(List<Reflection.Held> parts) {
        for (Reflection.Held part : parts) {
            FactoryOverlay known = Overlay.behind(part.value(), FactoryOverlay.class);
            if (known != null) {
                return known.server;
            }
            String client = clientOf(part.value());
            if (client != null) {
                return part.replaceWith(overlay(part.value())) ? serverOf(part.value(), client) : null;
            }
        }
        return null;
    }
}
