package cacheguard.internal.transport;

import cacheguard.CacheguardException;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisURI;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/**
 * Sends each request on its way, and waits out a planned failover. Lettuce follows redirections. A request whose
 * connection is lost is sent again.
 */
public final class LettuceRouter implements Router {
    /** The longest that a call waits for a planned failover or a moving slot. */
    private static final long HANDOVER_NANOS = TimeUnit.SECONDS.toNanos(3);

    private static final long PAUSE_MS = 20;
    /** A failover can close the connections of the old primary and then of the new. */
    private static final int REPEATS = 2;

    private static final long WATCH_MS = 50;

    private final Topology topology;
    private final Threads threads;
    private final Semaphore blockingPlaces;
    private final long handoverNanos;

    public LettuceRouter(Supplier<? extends AbstractRedisClient> lettuce, Settings settings) {
        this(new Topology(lettuce, Lettuce.seedsOf(lettuce.get()), false, settings), settings);
    }

    /** For a primary and its replicas, of which any may be among {@code members}. */
    public LettuceRouter(Supplier<? extends AbstractRedisClient> lettuce, List<RedisURI> members, Settings settings) {
        this(new Topology(lettuce, members, true, settings), settings);
    }

    private LettuceRouter(Topology topology, Settings settings) {
        this.topology = topology;
        threads = settings.threads();
        blockingPlaces = new Semaphore(settings.maxWaiters());
        handoverNanos = Math.min(HANDOVER_NANOS, Futures.nanos(settings.timeout()));
        threads.every(WATCH_MS, topology::watch);
    }

    @Override
    public CompletableFuture<List<Object>> send(Request request) {
        return new Journey(request, Node.Way.SHARED, null).start();
    }

    @Override
    public CompletableFuture<List<Object>> sendOnce(Request request) {
        Journey journey = new Journey(request, Node.Way.SHARED, null);
        journey.losses = REPEATS;
        return journey.start();
    }

    @Override
    public CompletableFuture<List<Object>> sendTracked(Request request) {
        return new Journey(request, Node.Way.TRACKED, null).start();
    }

    @Override
    public CompletableFuture<List<Object>> sendTo(Primary primary, Request request) {
        return new Journey(request, Node.Way.SHARED, (Node) primary).start();
    }

    /** Cancelling the result closes its connection. */
    @Override
    public CompletableFuture<List<Object>> sendBlocking(Request request, long blockMs, Object... onlyIfBlocking) {
        if (blockMs <= 0 || !blockingPlaces.tryAcquire()) {
            return send(request);
        }
        CompletableFuture<List<Object>> result = new CompletableFuture<>();
        Request blocking = request.copy().with("BLOCK", blockMs).with(onlyIfBlocking);
        Futures.forward(
                topology.nodeOf(request.key())
                        .thenCompose(node -> node.send(blocking, Node.Way.BLOCKING, result))
                        .whenComplete((reply, error) -> blockingPlaces.release())
                        .exceptionallyCompose(error -> result.isDone() ? result : send(request)),
                result);
        return result;
    }

    @Override
    public <T> CompletableFuture<T> outwait(Throwable error, long sinceNanos, Supplier<CompletableFuture<T>> again) {
        long now = System.nanoTime();
        long waited = Math.max(now - sinceNanos, now - topology.unknownSinceNanos());
        if (topology.isFixed() || !Errors.isHandover(error) || waited > handoverNanos) {
            return CompletableFuture.failedFuture(error);
        }
        topology.doubt();
        return threads.pause(PAUSE_MS).thenCompose(over -> again.get());
    }

    @Override
    public boolean tracks() {
        return topology.speaksResp3();
    }

    @Override
    public boolean isCluster() {
        return topology.isCluster;
    }

    @Override
    public CompletableFuture<Layout> layout() {
        return topology.layout().thenApply(known -> new Layout(known.primaries(), known.spares()));
    }

    @Override
    public CompletableFuture<Node> primaryOf(String key) {
        return topology.nodeOf(Keys.bytesOf(key));
    }

    @Override
    public int slotOf(String key) {
        return topology.slotOf(Keys.bytesOf(key));
    }

    @Override
    public void close() {
        topology.close();
    }

    private final class Journey extends CompletableFuture<List<Object>> {
        private final Node.Way way;
        /** Null if the key decides. */
        private final Node chosen;

        private Request request;
        private Long failedNanos;
        private volatile int losses;

        Journey(Request request, Node.Way way, Node chosen) {
            this.request = request;
            this.way = way;
            this.chosen = chosen;
        }

        Journey start() {
            (chosen != null ? completedFuture(chosen) : topology.nodeOf(request.key()))
                    .whenComplete((node, unknown) -> {
                        if (unknown != null) {
                            recover(null, Futures.cause(unknown));
                            return;
                        }
                        node.send(request, way, null).whenComplete((reply, error) -> {
                            if (error == null) {
                                complete(reply);
                            } else {
                                recover(node, Futures.cause(error));
                            }
                        });
                    });
            return this;
        }

        private void recover(Node node, Throwable error) {
            String code = Errors.codeOf(error);
            boolean isFirst = failedNanos == null;
            failedNanos = isFirst ? System.nanoTime() : failedNanos;
            if (code.equals("MOVED") && !topology.isCluster) {
                completeExceptionally(new CacheguardException(
                        "the key is on another node; if this is a cluster, say so with cluster(true)", error));
            } else if (topology.isFixed() && Errors.isHandover(error) && isFirst) {
                node.disconnectFromReplica();
                start();
            } else if (node != null && Errors.isLostConnection(error) && losses < REPEATS) {
                losses++;
                topology.doubt();
                start();
            } else if (chosen != null || way == Node.Way.TRACKED) {
                completeExceptionally(error);
            } else {
                request = code.equals("TRYAGAIN") ? request.withoutGate() : request;
                outwait(error, failedNanos, this::start).exceptionally(last -> {
                    completeExceptionally(Futures.cause(last));
                    return null;
                });
            }
        }
    }
}
