package cacheguard.internal.client;

import cacheguard.internal.transport.Errors;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Keys;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;

/**
 * Invalidates the cached values of one node that match a pattern. Their names go back as they came, since they need not
 * be text.
 */
public record PrefixScan(Router router, Executor threads, Primary node, Sweep sweep) {
    /** A lock is a plain string, so only its value tells it from a cached one. Each library uses this. */
    public static final String OWNER_PREFIX = "cacheguard-lock:";

    private static final int SCAN_COUNT = 1000;

    CompletableFuture<Void> run() {
        CompletableFuture<Void> done = new CompletableFuture<>();
        return router.sendTo(node, sweep.voiding()).thenCompose(reply -> {
            goOnFrom("0", done);
            return done;
        });
    }

    private void goOnFrom(String cursor, CompletableFuture<Void> done) {
        router.sendTo(
                        node,
                        Request.keyless("SCAN")
                                .with(cursor, "MATCH", Keys.bytesOf(sweep.pattern()), "COUNT", SCAN_COUNT))
                .thenCompose(reply -> Futures.all(reply.subList(1, reply.size()).stream()
                                .filter(key -> !sweep.spared().contains(Keys.textOf((byte[]) key)))
                                .map(this::invalidateUnlessLock)
                                .toList())
                        .thenApply(removed -> Request.text(reply.get(0))))
                // A client that answers on the calling thread would otherwise deepen the stack with each page.
                .whenCompleteAsync(
                        (next, error) -> {
                            if (error != null) {
                                done.completeExceptionally(error);
                            } else if (next.equals("0")) {
                                done.complete(null);
                            } else {
                                goOnFrom(next, done);
                            }
                        },
                        threads);
    }

    private CompletableFuture<List<Object>> invalidateUnlessLock(Object key) {
        return send(Request.on("GETRANGE", (byte[]) key).with(0, OWNER_PREFIX.length() - 1))
                .thenCompose(start ->
                        !start.isEmpty() && Request.text(start.get(0)).equals(OWNER_PREFIX)
                                ? CompletableFuture.completedFuture(List.of())
                                : send(Terms.of(sweep.options(), Request.on("CACHE.INVALIDATE", (byte[]) key))));
    }

    /** A key of another type, such as a filter, is no cached value. */
    private CompletableFuture<List<Object>> send(Request request) {
        return router.send(request).exceptionally(error -> {
            if (!Errors.codeOf(error).equals("WRONGTYPE")) {
                throw Futures.rethrow(error);
            }
            return List.of();
        });
    }
}
