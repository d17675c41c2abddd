package cacheguard.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.OutageException;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.models.partitions.ClusterPartitionParser;
import io.lettuce.core.cluster.models.partitions.Partitions;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.codec.ByteArrayCodec;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/**
 * The nodes of a cluster. Lettuce finds the first of them and supplies the connection settings. The layout then comes
 * from any node that answers, where Lettuce's own refresh would wait for those that don't.
 */
public final class Cluster implements Topology {
    private static final long REFRESH_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final long IN_DOUBT_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    private final Supplier<RedisClusterClient> seeds;
    private final RedisClient client;
    private final Node.Settings settings;
    private final Map<String, Node> nodes = new ConcurrentHashMap<>();
    private volatile RedisURI template;
    private volatile Layout layout;
    private volatile long refreshedNanos;
    private CompletableFuture<Layout> refreshing = CompletableFuture.completedFuture(null);
    private Node informant;

    private record Layout(Node[] bySlot, List<Node> primaries) {}

    public Cluster(Supplier<RedisClusterClient> seeds, Node.Settings settings) {
        this.seeds = seeds;
        this.settings = settings;
        client = RedisClient.create(seeds.get().getResources());
        client.setOptions(seeds.get().getOptions());
    }

    private CompletableFuture<Layout> known() {
        Layout known = layout;
        return known != null ? CompletableFuture.completedFuture(known) : refresh(REFRESH_NANOS);
    }

    @Override
    public CompletableFuture<Node> nodeOf(String key) {
        return known().thenApply(known -> {
            Node node = known.bySlot[slotOf(key)];
            if (node == null) {
                throw new OutageException("no node serves the key's slot", null);
            }
            return node;
        });
    }

    @Override
    public CompletableFuture<List<Node>> primaries() {
        return known().thenApply(Layout::primaries);
    }

    @Override
    public Node at(String address) {
        int colon = address.lastIndexOf(':');
        return at(address.substring(0, colon), Integer.parseInt(address.substring(colon + 1)));
    }

    /** A node that doesn't know its own address gives none. */
    private Node at(String givenHost, int port) {
        String host = givenHost == null || givenHost.isEmpty() ? template.getHost() : givenHost;
        return nodes.computeIfAbsent(host + ":" + port, name -> {
            RedisURI address =
                    RedisURI.builder(template).withHost(host).withPort(port).build();
            return new Node(name, () -> client.connect(ByteArrayCodec.INSTANCE, address), settings);
        });
    }

    @Override
    public int slotOf(String key) {
        return SlotHash.getSlot(key.getBytes(UTF_8));
    }

    @Override
    public CompletableFuture<?> doubt(Node node) {
        return refresh(IN_DOUBT_NANOS);
    }

    /** One at a time, and no more often than this. */
    private synchronized CompletableFuture<Layout> refresh(long intervalNanos) {
        if (refreshing.isDone() && (refreshedNanos == 0 || System.nanoTime() - refreshedNanos > intervalNanos)) {
            refreshing = (layout == null ? fromSeeds() : fromAnyNode())
                    .thenApply(this::adopt)
                    .whenComplete((done, error) -> refreshedNanos = System.nanoTime());
        }
        return refreshing;
    }

    private CompletableFuture<Partitions> fromSeeds() {
        return CompletableFuture.supplyAsync(() -> seeds.get().getPartitions(), settings.threads())
                .orTimeout(2 * settings.timeout().toMillis(), TimeUnit.MILLISECONDS)
                .handle((partitions, error) -> {
                    if (error != null) {
                        throw new OutageException("can't reach the cluster", Futures.cause(error));
                    }
                    template = firstSeed(seeds.get());
                    return partitions;
                });
    }

    /**
     * Only it has the login and the TLS settings. The addresses that Lettuce finds lack them, and no public method
     * gives it.
     */
    private static RedisURI firstSeed(RedisClusterClient cluster) {
        try {
            Method seeds = RedisClusterClient.class.getDeclaredMethod("getInitialUris");
            seeds.setAccessible(true);
            return (RedisURI) ((Iterable<?>) seeds.invoke(cluster)).iterator().next();
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException("This version of Lettuce is not supported", error);
        }
    }

    private CompletableFuture<Partitions> fromAnyNode() {
        if (informant == null || informant.isDown() || !nodes.containsValue(informant)) {
            informant = nodes.values().stream()
                    .filter(node -> !node.isDown())
                    .findAny()
                    .orElse(null);
        }
        if (informant == null) {
            // Every address may have changed.
            return Futures.attempt(() -> seeds.get().refreshPartitionsAsync())
                    .thenCompose(done -> fromSeeds())
                    .orTimeout(2 * settings.timeout().toMillis(), TimeUnit.MILLISECONDS);
        }
        return informant
                .send(Request.keyless("CLUSTER").with("NODES"), Node.Way.SHARED, false, null)
                .thenApply(reply -> ClusterPartitionParser.parse(Request.text(reply.get(0))));
    }

    private Layout adopt(Partitions partitions) {
        Layout next = new Layout(new Node[SlotHash.SLOT_COUNT], new ArrayList<>());
        Set<Node> members = new HashSet<>();
        for (RedisClusterNode member : partitions) {
            if (member.getUri() == null || member.is(RedisClusterNode.NodeFlag.NOADDR)) {
                continue;
            }
            Node node = at(member.getUri().getHost(), member.getUri().getPort());
            members.add(node);
            // A failed primary is listed as one until it returns, though its replica has its slots.
            boolean isReplaced = member.hasNoSlots() && (member.is(RedisClusterNode.NodeFlag.FAIL) || node.isDown());
            if (member.is(RedisClusterNode.NodeFlag.UPSTREAM) && !isReplaced) {
                next.primaries.add(node);
                member.forEachSlot(slot -> next.bySlot[slot] = node);
            }
        }
        Layout before = layout;
        layout = next;
        if (before != null && !Arrays.equals(before.bySlot, next.bySlot)) {
            // A slot's new node tracks none of its keys.
            settings.onChange().accept(null);
        }
        nodes.values().removeIf(node -> {
            if (!members.contains(node)) {
                node.close();
            }
            return !members.contains(node);
        });
        return next;
    }

    @Override
    public void watch() {
        nodes.values().forEach(Node::watch);
        refresh(REFRESH_NANOS);
    }

    @Override
    public void close() {
        nodes.values().forEach(Node::close);
        client.shutdownAsync();
    }
}
