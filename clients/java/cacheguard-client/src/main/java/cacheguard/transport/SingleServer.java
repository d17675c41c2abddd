package cacheguard.transport;

import io.lettuce.core.RedisClient;
import io.lettuce.core.codec.ByteArrayCodec;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** One primary, by its address or through Sentinel. */
public final class SingleServer implements Topology {
    private final Node node;
    private final CompletableFuture<Node> found;

    public SingleServer(Supplier<RedisClient> client, Node.Settings settings) {
        node = new Node("Redis", () -> client.get().connect(ByteArrayCodec.INSTANCE), settings);
        found = CompletableFuture.completedFuture(node);
    }

    @Override
    public CompletableFuture<Node> nodeOf(String key) {
        return found;
    }

    @Override
    public CompletableFuture<List<Node>> primaries() {
        return CompletableFuture.completedFuture(List.of(node));
    }

    @Override
    public Node at(String address) {
        return null;
    }

    @Override
    public int slotOf(String key) {
        return 0;
    }

    @Override
    public CompletableFuture<?> doubt(Node doubted) {
        return found;
    }

    @Override
    public void watch() {
        node.watch();
    }

    @Override
    public void close() {
        node.close();
    }
}
