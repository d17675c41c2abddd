package cacheguard.internal.transport;

import cacheguard.OutageException;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.models.partitions.Partitions;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.ProtocolVersion;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/** Which server has a key: the only one, the primary that Sentinel or a replica names, or a cluster's node. */
final class Topology {
    private static final long REFRESH_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final long IN_DOUBT_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    final boolean isCluster;
    private final Supplier<? extends AbstractRedisClient> lettuce;
    private final Supplier<RedisClient> forOneNode;
    private final Router.Settings settings;
    private final Finder finder;
    private final Partitions slots = new Partitions();
    private final Map<RedisURI, Node> nodes = new ConcurrentHashMap<>();
    /** Null while it is unknown. */
    private volatile Layout layout;

    private volatile long refreshedNanos = System.nanoTime() - REFRESH_NANOS;
    private volatile long unknownSinceNanos = System.nanoTime();
    private volatile boolean isDoubted;
    private volatile boolean isClosed;
    private CompletableFuture<Layout> refreshing = CompletableFuture.completedFuture(null);

    /** {@code spares} are the primaries without a slot, to which keys may be moving. */
    record Layout(Node[] bySlot, List<Node> primaries, List<Node> spares) {
        Layout(Node only) {
            this(new Node[] {only}, List.of(only), List.of());
        }
    }

    Topology(
            Supplier<? extends AbstractRedisClient> lettuce,
            List<RedisURI> seeds,
            boolean hasReplicas,
            Router.Settings settings) {
        this.lettuce = lettuce;
        this.settings = settings;
        isCluster = lettuce.get() instanceof RedisClusterClient;
        RedisClient own = isCluster ? Lettuce.forOneNode(lettuce.get()) : null;
        forOneNode = () -> isCluster ? own : (RedisClient) lettuce.get();
        boolean isFixed =
                !isCluster && !hasReplicas && seeds.get(0).getSentinels().isEmpty();
        finder = isFixed
                ? null
                : new Finder(
                        forOneNode,
                        seeds,
                        isCluster,
                        settings,
                        it -> at(it).send(Request.keyless("ROLE"), Node.Way.SHARED, null));
        layout = isFixed ? new Layout(at(seeds.get(0))) : null;
    }

    boolean isFixed() {
        return finder == null;
    }

    long unknownSinceNanos() {
        return layout == null ? unknownSinceNanos : System.nanoTime();
    }

    CompletableFuture<Layout> layout() {
        Layout known = layout;
        return known != null ? CompletableFuture.completedFuture(known) : refresh(IN_DOUBT_NANOS);
    }

    CompletableFuture<Node> nodeOf(byte[] key) {
        return layout().thenApply(known -> {
            Node node = known.bySlot[slotOf(key)];
            if (node == null) {
                throw new OutageException("no node serves the key's slot", null);
            }
            return node;
        });
    }

    int slotOf(byte[] key) {
        return isCluster ? SlotHash.getSlot(key) : 0;
    }

    boolean speaksResp3() {
        return lettuce.get().getOptions().getConfiguredProtocolVersion() != ProtocolVersion.RESP2;
    }

    private Node at(RedisURI address) {
        return nodes.computeIfAbsent(
                address,
                it -> new Node(
                        () -> forOneNode.get().connect(ByteArrayCodec.INSTANCE, it),
                        isCluster ? new Routing(lettuce.get(), it, slots) : null,
                        settings));
    }

    /** A node has failed, or has stopped being a primary. */
    void doubt() {
        isDoubted = true;
        refresh(IN_DOUBT_NANOS);
    }

    /** One at a time, and no more often than this. */
    private synchronized CompletableFuture<Layout> refresh(long intervalNanos) {
        if (finder != null && !isClosed && refreshing.isDone() && System.nanoTime() - refreshedNanos >= intervalNanos) {
            refreshing = CompletableFuture.supplyAsync(this::find, settings.threads())
                    .whenComplete((found, error) -> refreshedNanos = System.nanoTime());
        }
        return settings.threads().within(refreshing.copy(), settings.timeout().multipliedBy(2));
    }

    private Layout find() {
        boolean inDoubt = isDoubted;
        isDoubted = false;
        try {
            Finder.Found found = finder.find(inDoubt);
            if (found != null) {
                adopt(found.primary() != null ? new Layout(at(found.primary())) : layoutOf(found.shards()));
            }
            return layout;
        } catch (RuntimeException error) {
            if (Errors.isHandover(error)) {
                unknownSinceNanos = unknownSinceNanos();
                adopt(null);
            }
            throw error;
        } finally {
            if (isClosed) {
                close();
            }
        }
    }

    private Layout layoutOf(List<RedisClusterNode> shards) {
        slots.reload(shards);
        Layout next = new Layout(new Node[SlotHash.SLOT_COUNT], new ArrayList<>(), new ArrayList<>());
        for (RedisClusterNode shard : shards) {
            Node node = at(shard.getUri());
            (shard.getSlots().isEmpty() ? next.spares : next.primaries).add(node);
            shard.forEachSlot(slot -> next.bySlot[slot] = node);
        }
        return next;
    }

    private void adopt(Layout next) {
        Layout before = layout;
        layout = next;
        nodes.values().removeIf(node -> {
            boolean isGone = next == null || !next.primaries.contains(node) && !next.spares.contains(node);
            if (isGone) {
                node.retire(Errors.replaced());
            }
            return isGone;
        });
        if (before != null && (next == null || !Arrays.equals(before.bySlot, next.bySlot))) {
            // A slot's new node tracks none of its keys.
            settings.onChange().accept(null);
        }
    }

    /** Runs several times a second. */
    void watch() {
        nodes.values().forEach(Node::watch);
        refresh(REFRESH_NANOS);
    }

    void close() {
        isClosed = true;
        nodes.values().forEach(node -> node.retire(OutageException.closed()));
        if (finder != null) {
            finder.close();
        }
        if (isCluster) {
            Lettuce.shutDown(forOneNode.get());
        }
    }
}
