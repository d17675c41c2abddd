package cacheguard.spring.internal.redis;

import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.transport.Log;
import cacheguard.spring.internal.proxy.Overlay;
import java.lang.reflect.Method;
import java.util.Set;
import org.springframework.data.redis.connection.ReactiveRedisConnection;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Hands out connections whose reads, writes and deletes of strings pass by an {@link Intent}. */
final class FactoryOverlay extends Overlay {
    private static final Classes CLASSES =
            new Classes(Set.of("getConnection", "getReactiveConnection", "setDatabase", "setHostName", "setPort"));

    final Server server;
    private final Servers servers;
    private final RedisConnectionFactory factory;
    /** Null until the first connection shows it. */
    private volatile Class<?> connectionType;

    FactoryOverlay(RedisConnectionFactory factory, Server server, Servers servers) {
        this.factory = factory;
        this.server = server;
        this.servers = servers;
    }

    Object face() {
        return makeLastingFace(CLASSES);
    }

    @Override
    public RedisConnectionFactory loadObject() {
        return factory;
    }

    @Override
    protected Object take(Object self, Method method, Object[] arguments) {
        switch (method.getName()) {
            case "getConnection" -> {
                return connect(Intent.open());
            }
            case "getReactiveConnection" -> {
                Intent intent = Intent.open();
                if (intent != null && serves(intent)) {
                    return new ReactiveOverlay(server, intent, () -> (ReactiveRedisConnection) passOn(method))
                            .face(method.getReturnType());
                }
            }
            case "setDatabase", "setHostName", "setPort" -> {
                if (server.hasConnected() && !server.hasObstacle()) {
                    server.leaveStock("the application changes its connection factory's address or database");
                    Log.warn("cacheguard is off, since " + server.reason(), null);
                }
            }
            default -> {}
        }
        return passOn(method, arguments);
    }

    private boolean serves(Intent intent) {
        return server.isOn() || intent != null && intent.goesOnInAnOutage() && server.mayBeOn();
    }

    private Object connect(Intent intent) {
        if (!serves(intent)) {
            return factory.getConnection();
        }
        // A caller that may wait for a load mustn't hold one of a pool's connections meanwhile.
        Class<?> type = connectionType;
        if (type != null && (intent != null || RequestScope.current() != null)) {
            return new ConnectionOverlay(factory, server, servers, null).face(type);
        }
        if (intent != null && intent.goesOnInAnOutage()) {
            return new ConnectionOverlay(factory, server, servers, null).face(RedisConnection.class);
        }
        RedisConnection real = factory.getConnection();
        connectionType = real.getClass();
        return new ConnectionOverlay(factory, server, servers, real).face(real.getClass());
    }
}
