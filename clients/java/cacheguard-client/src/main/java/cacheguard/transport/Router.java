package cacheguard.transport;

import cacheguard.CacheguardException;
import cacheguard.ModuleMissingException;
import cacheguard.OutageException;
import io.lettuce.core.RedisCommandExecutionException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;

/**
 * Sends each request to the node that has its key, and follows redirections. A request whose connection is lost is sent
 * once more, so every request must be safe to repeat.
 */
public final class Router implements AutoCloseable {
    private static final Set<String> CANT_SERVE = Set.of(
            "LOADING",
            "CLUSTERDOWN",
            "MASTERDOWN",
            "BUSY",
            "READONLY",
            "MISCONF",
            "NOREPLICAS",
            "OOM",
            "TRYAGAIN",
            "UNBLOCKED",
            "MOVED",
            "ASK");
    private static final int MOST_TRIES = 16;
    private static final long TRY_AGAIN_MS = 10;
    private static final long WATCH_MS = 50;

    private final Topology topology;
    private final Threads threads;
    private final Semaphore blockingPlaces;

    public Router(Topology topology, Threads threads, int maxWaiters) {
        this.topology = topology;
        this.threads = threads;
        blockingPlaces = new Semaphore(maxWaiters);
        threads.every(WATCH_MS, topology::watch);
    }

    public Topology topology() {
        return topology;
    }

    public CompletableFuture<List<Object>> send(Request request) {
        return new Journey(request, Node.Way.SHARED).start();
    }

    public CompletableFuture<List<Object>> sendTracked(Request request) {
        return new Journey(request, Node.Way.TRACKED).start();
    }

    public CompletableFuture<List<Object>> sendTo(Node node, Request request) {
        Journey journey = new Journey(request, Node.Way.SHARED);
        journey.visit(node, false);
        return journey.result;
    }

    /**
     * Sends it with a {@code BLOCK}, on a connection of its own, which cancelling the result closes. If all of those
     * are in use it is sent without, so the caller must be ready to ask again.
     */
    public CompletableFuture<List<Object>> sendBlocking(Request request, long blockMs, Object... onlyIfBlocking) {
        if (blockMs <= 0 || !blockingPlaces.tryAcquire()) {
            return send(request);
        }
        CompletableFuture<List<Object>> result =
                new Journey(request.with("BLOCK", blockMs).with(onlyIfBlocking), Node.Way.BLOCKING).start();
        result.whenComplete((reply, error) -> blockingPlaces.release());
        return result;
    }

    /** Whether the reply may be that of a second sending, the first having taken effect. */
    public static boolean wasRepeated(CompletableFuture<List<Object>> result) {
        return result instanceof Result own && own.wasRepeated;
    }

    private static final class Result extends CompletableFuture<List<Object>> {
        volatile boolean wasRepeated;
    }

    private final class Journey {
        final Result result = new Result();
        private final Node.Way way;
        private Request request;
        private int tries;

        Journey(Request request, Node.Way way) {
            this.request = request;
            this.way = way;
        }

        CompletableFuture<List<Object>> start() {
            topology.nodeOf(request.key()).whenComplete((node, error) -> {
                if (error == null) {
                    visit(node, false);
                } else {
                    result.completeExceptionally(Futures.cause(error));
                }
            });
            return result;
        }

        void visit(Node node, boolean asking) {
            node.send(request, way, asking, result).whenComplete((reply, error) -> {
                if (error == null) {
                    result.complete(reply);
                } else if (!result.isDone() && !triesAgain(node, Futures.cause(error))) {
                    result.completeExceptionally(explained(Futures.cause(error)));
                }
            });
        }

        private boolean triesAgain(Node node, Throwable error) {
            String[] words = error instanceof RedisCommandExecutionException
                    ? error.getMessage().split(" ")
                    : new String[] {""};
            if (++tries > MOST_TRIES) {
                return false;
            }
            if ((words[0].equals("MOVED") || words[0].equals("ASK")) && topology.at(words[2]) != null) {
                if (words[0].equals("MOVED")) {
                    topology.doubt(node);
                }
                visit(topology.at(words[2]), words[0].equals("ASK"));
                return true;
            }
            if (words[0].equals("TRYAGAIN")) {
                request = request.withoutGate();
                threads.pause(TRY_AGAIN_MS).whenComplete((done, closed) -> start());
                return true;
            }
            boolean isDemoted = words[0].equals("READONLY") || words[0].equals("UNBLOCKED");
            if (!isDemoted && !(error instanceof OutageException)) {
                return false;
            }
            topology.doubt(node);
            if (result.wasRepeated || node.isDown()) {
                return false;
            }
            result.wasRepeated = true;
            if (isDemoted) {
                node.disconnectFromReplica();
            }
            visit(node, false);
            return true;
        }
    }

    private static Throwable explained(Throwable error) {
        if (!(error instanceof RedisCommandExecutionException)) {
            return error;
        }
        String message = error.getMessage();
        if (message.startsWith("MOVED") && message.split(" ").length == 3) {
            return new OutageException(
                    "the key is on another node; if this is a cluster, say so with cluster(true)", error);
        }
        if (message.matches("(?s)ERR unknown (command .(CACHE|LOCK)\\.|option .(ID|DETAILS)\\b).*")) {
            return new ModuleMissingException(error);
        }
        return CANT_SERVE.contains(message.split(" ")[0])
                ? new OutageException(message, error)
                : new CacheguardException(message, error);
    }

    @Override
    public void close() {
        topology.close();
    }
}
