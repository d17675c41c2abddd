package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.transport.Futures;
import cacheguard.transport.Node;
import cacheguard.transport.Request;
import cacheguard.transport.Router;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * Invalidates the cached values of one node that match a pattern. Their names go back as they came, since they need not
 * be text.
 */
record PrefixScan(Router router, Node node, String pattern, Invalidation options) {
    private static final int SCAN_COUNT = 1000;
    private static final int LONGEST_PATTERN = 1024;

    CompletableFuture<Void> run() {
        CompletableFuture<Void> done = new CompletableFuture<>();
        // For the keys that are missing now, and about to be filled with an older row.
        String voided = pattern.getBytes(UTF_8).length > LONGEST_PATTERN ? "*" : pattern;
        return router.sendTo(node, Request.keyless("CACHE.VOID").with(voided)).thenCompose(reply -> {
            goOnFrom("0", done);
            return done;
        });
    }

    private void goOnFrom(String cursor, CompletableFuture<Void> done) {
        router.sendTo(node, Request.keyless("SCAN").with(cursor, "MATCH", pattern, "COUNT", SCAN_COUNT))
                .thenCompose(reply -> Futures.all(reply.subList(1, reply.size()).stream()
                                .map(this::invalidateUnlessLock)
                                .toList())
                        .thenApply(removed -> Request.text(reply.get(0))))
                .whenComplete((next, error) -> {
                    if (error != null) {
                        done.completeExceptionally(error);
                    } else if (next.equals("0")) {
                        done.complete(null);
                    } else {
                        goOnFrom(next, done);
                    }
                });
    }

    private CompletableFuture<List<Object>> invalidateUnlessLock(Object key) {
        return send(Request.keyless("GETRANGE").with(key, 0, LockHold.OWNER_PREFIX.length() - 1))
                .thenCompose(start -> !start.isEmpty()
                                && Request.text(start.get(0)).equals(LockHold.OWNER_PREFIX)
                        ? CompletableFuture.completedFuture(List.of())
                        : send(options.addTo(Request.keyless("CACHE.INVALIDATE").with(key))));
    }

    /** A key of another type, such as a filter, is no cached value. */
    private CompletableFuture<List<Object>> send(Request request) {
        return router.sendTo(node, request).exceptionally(error -> {
            if (!String.valueOf(Futures.cause(error).getMessage()).startsWith("WRONGTYPE")) {
                throw Futures.rethrow(error);
            }
            return List.of();
        });
    }
}
