package cacheguard.spring.internal.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.OutageException;
import cacheguard.internal.transport.Threads;
import cacheguard.spring.internal.proxy.Reflection;
import java.lang.reflect.Proxy;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import redis.clients.jedis.JedisPoolConfig;
import redis.clients.jedis.UnifiedJedis;
import redis.clients.jedis.exceptions.JedisDataException;
import redis.clients.jedis.util.JedisClusterCRC16;

/**
 * Through copies of the application's Jedis factory. In the application's own pool, callers that wait would hold the
 * connections that the loader needs for its fill.
 */
final class JedisRouter extends BorrowedRouter {
    private final JedisConnectionFactory original;
    private final Map<Boolean, JedisConnectionFactory> copies = new ConcurrentHashMap<>();
    private volatile boolean isClosed;

    private JedisRouter(JedisConnectionFactory original, Settings settings) {
        super(settings, original.isRedisClusterAware());
        this.original = original;
    }

    static Server.Connector connectorOf(Object source) {
        JedisConnectionFactory factory = (JedisConnectionFactory) source;
        return new Server.Connector(
                settings -> new JedisRouter(factory, settings),
                factory.getClientConfiguration().getReadTimeout(),
                false);
    }

    private JedisConnectionFactory copy(boolean blocks) {
        if (isClosed) {
            throw OutageException.closed();
        }
        JedisClientConfiguration own = original.getClientConfiguration();
        JedisPoolConfig roomy = new JedisPoolConfig();
        roomy.setMaxTotal(settings.maxWaiters());
        roomy.setMaxIdle(settings.maxWaiters());
        roomy.setJmxEnabled(false);
        Object pool = blocks || !own.isUsePooling() ? Optional.of(roomy) : own.getPoolConfig();
        JedisClientConfiguration changed = (JedisClientConfiguration) Proxy.newProxyInstance(
                JedisClientConfiguration.class.getClassLoader(),
                new Class<?>[] {JedisClientConfiguration.class},
                (self, method, arguments) -> switch (method.getName()) {
                    case "isUsePooling" -> true;
                    case "getPoolConfig" -> pool;
                    case "getReadTimeout" -> settings.timeout().plusMillis(blocks ? LONGEST_BLOCK_MS : 0);
                    default -> Reflection.call(own, method, arguments);
                });
        JedisConnectionFactory copy = original.isRedisClusterAware()
                ? new JedisConnectionFactory(original.getClusterConfiguration(), changed)
                : original.isRedisSentinelAware()
                        ? new JedisConnectionFactory(original.getSentinelConfiguration(), changed)
                        : new JedisConnectionFactory(original.getStandaloneConfiguration(), changed);
        copy.afterPropertiesSet();
        return copy;
    }

    /** Jedis blocks, and so do those who use it. Another thread would only make a hit dearer. */
    @Override
    CompletableFuture<Object> call(byte[] routingKey, String command, byte[][] words, boolean blocks) {
        return blocks || Threads.isTimer()
                ? CompletableFuture.supplyAsync(() -> callNow(routingKey, command, words, blocks), settings.threads())
                : CompletableFuture.completedFuture(callNow(routingKey, command, words, false));
    }

    private Object callNow(byte[] routingKey, String command, byte[][] words, boolean blocks) {
        JedisConnectionFactory factory = copies.computeIfAbsent(blocks, this::copy);
        try (RedisConnection connection = factory.getConnection()) {
            if (!original.isRedisClusterAware()) {
                return connection.execute(command, words);
            }
            return ((UnifiedJedis) connection.getNativeConnection())
                    .sendCommand(routingKey, () -> command.getBytes(UTF_8), words);
        }
    }

    @Override
    boolean isReply(Throwable error) {
        return error instanceof JedisDataException;
    }

    @Override
    int slotInCluster(byte[] key) {
        return JedisClusterCRC16.getSlot(key);
    }

    @Override
    public void close() {
        isClosed = true;
        copies.values().forEach(JedisConnectionFactory::destroy);
    }
}
