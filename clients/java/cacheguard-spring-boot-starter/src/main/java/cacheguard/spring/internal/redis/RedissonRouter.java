package cacheguard.spring.internal.redis;

import cacheguard.spring.internal.proxy.Reflection;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import java.time.Duration;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.regex.Pattern;
import org.redisson.Redisson;
import org.redisson.RedissonObject;
import org.redisson.client.RedisClient;
import org.redisson.client.RedisConnection;
import org.redisson.client.RedisException;
import org.redisson.client.codec.ByteArrayCodec;
import org.redisson.client.protocol.RedisCommand;
import org.redisson.client.protocol.decoder.ObjectListReplayDecoder;
import org.redisson.command.CommandAsyncExecutor;
import org.redisson.config.MasterSlaveServersConfig;

/** Through the application's Redisson client. */
public final class RedissonRouter extends BorrowedRouter {
    private static final Pattern ERROR_REPLY = Pattern.compile("[A-Z]{3,} ");
    private static final Map<String, RedisCommand<List<Object>>> COMMANDS = new ConcurrentHashMap<>();

    private final CommandAsyncExecutor executor;
    /** Those for waits. A pooled one would have the application's time-out. */
    private final Map<RedisClient, Deque<RedisConnection>> idle = new ConcurrentHashMap<>();

    private RedissonRouter(CommandAsyncExecutor executor, Settings settings) {
        super(settings, executor.getServiceManager().getCfg().isClusterConfig());
        this.executor = executor;
    }

    static Server.Connector connectorOf(Object factory) {
        return connectorFor(((Redisson) Reflection.field(factory, "redisson")).getCommandExecutor());
    }

    private static Server.Connector connectorFor(CommandAsyncExecutor executor) {
        MasterSlaveServersConfig config = executor.getServiceManager().getConfig();
        return new Server.Connector(
                settings -> new RedissonRouter(executor, settings),
                Duration.ofMillis(config.getTimeout()),
                !config.getReadMode().name().equals("MASTER"));
    }

    /** The one that holds a map or a JCache of Redisson's. */
    public static Server serverOf(Object map, Servers servers) {
        CommandAsyncExecutor executor = (CommandAsyncExecutor) Reflection.field(map, "commandExecutor");
        return servers.of(executor.getConnectionManager(), () -> connectorFor(executor));
    }

    /** With any tenant that the client adds. */
    public static String nameOf(Object map) {
        return ((RedissonObject) map).getRawName();
    }

    public static String fieldOf(Object map, Object key) {
        ByteBuf encoded = ((RedissonObject) map).encodeMapKey(key);
        try {
            return ByteBufUtil.hexDump(encoded);
        } finally {
            encoded.release();
        }
    }

    @Override
    CompletableFuture<Object> call(byte[] routingKey, String name, byte[][] words, boolean blocks) {
        RedisCommand<List<Object>> command =
                COMMANDS.computeIfAbsent(name, it -> new RedisCommand<>(it, new ObjectListReplayDecoder<>()));
        Object[] arguments = Arrays.copyOf(words, words.length, Object[].class);
        if (!blocks) {
            return executor.<List<Object>, Object>writeAsync(routingKey, ByteArrayCodec.INSTANCE, command, arguments)
                    .toCompletableFuture();
        }
        RedisClient primary = executor.getConnectionManager()
                .getEntry(slotInCluster(routingKey))
                .getClient();
        Deque<RedisConnection> free = idle.computeIfAbsent(primary, it -> new ConcurrentLinkedDeque<>());
        long timeoutMs = LONGEST_BLOCK_MS + settings.timeout().toMillis();
        return borrow(primary, free)
                .thenCompose(connection -> connection
                        .<List<Object>, Object>async(timeoutMs, ByteArrayCodec.INSTANCE, command, arguments)
                        .toCompletableFuture()
                        .whenComplete((reply, error) -> {
                            if (error == null) {
                                free.push(connection);
                            } else {
                                connection.closeAsync();
                            }
                        }));
    }

    private static CompletableFuture<RedisConnection> borrow(RedisClient primary, Deque<RedisConnection> free) {
        for (RedisConnection connection = free.poll(); connection != null; connection = free.poll()) {
            if (connection.isActive()) {
                return CompletableFuture.completedFuture(connection);
            }
            connection.closeAsync();
        }
        return primary.connectAsync().toCompletableFuture();
    }

    @Override
    boolean isReply(Throwable error) {
        return error instanceof RedisException
                && ERROR_REPLY.matcher(String.valueOf(error.getMessage())).lookingAt();
    }

    @Override
    int slotInCluster(byte[] key) {
        return executor.getConnectionManager().calcSlot(key);
    }

    @Override
    public void close() {
        if (!executor.getServiceManager().isShuttingDown()) {
            idle.values().forEach(free -> free.forEach(RedisConnection::closeAsync));
        }
    }
}
