package cacheguard.internal.transport;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.models.partitions.Partitions;
import io.lettuce.core.codec.ByteArrayCodec;
import java.net.SocketAddress;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/**
 * Lettuce's cluster client, for the commands that start at one node. Each node has its own, since Lettuce can't drop
 * one node's socket, and a failure mustn't end other nodes' commands.
 */
final class Routing extends RedisClusterClient {
    private final Partitions slots;
    private volatile StatefulConnection<byte[], byte[]> current;

    Routing(AbstractRedisClient like, RedisURI node, Partitions slots) {
        super(like.getResources(), List.of(node));
        this.slots = slots;
        setOptions(ClusterClientOptions.builder(like.getOptions())
                .autoReconnect(false)
                .disconnectedBehavior(ClientOptions.DisconnectedBehavior.ACCEPT_COMMANDS)
                .timeoutOptions(TimeoutOptions.create())
                .validateClusterNodeMembership(false)
                .build());
        addListener(new RedisConnectionStateListener() {
            @Override
            @SuppressWarnings("unchecked")
            public void onRedisConnected(RedisChannelHandler<?, ?> handler, SocketAddress address) {
                // Only Valkey's clusters have databases, so Lettuce ignores the setting.
                if (node.getDatabase() != 0) {
                    ((StatefulConnection<byte[], byte[]>) handler)
                            .dispatch(Commands.of(Request.keyless("SELECT").with(node.getDatabase())));
                }
            }

            @Override
            public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
                // Otherwise the commands for that socket would queue for ever.
                if (!handler.isClosed() && current instanceof RedisChannelHandler<?, ?> whole && !whole.isClosed()) {
                    whole.closeAsync();
                }
            }
        });
    }

    /** Opened without slots, it sends the commands that have no key to this node. */
    synchronized StatefulConnection<byte[], byte[]> open() {
        setPartitions(new Partitions());
        StatefulConnection<byte[], byte[]> connection = connect(ByteArrayCodec.INSTANCE);
        current = connection;
        setPartitions(slots);
        updatePartitionsInConnections();
        return connection;
    }

    /** {@link Finder} keeps the slots current. */
    @Override
    public CompletionStage<Void> refreshPartitionsAsync() {
        return CompletableFuture.completedFuture(null);
    }
}
