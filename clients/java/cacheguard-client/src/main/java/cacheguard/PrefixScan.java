package cacheguard;

import cacheguard.transport.Futures;
import cacheguard.transport.Node;
import cacheguard.transport.Request;
import cacheguard.transport.Router;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Invalidates the keys of one node that match a pattern. Their names go back as they came, since they need not be text.
 */
record PrefixScan(Router router, Node node, String pattern, Invalidation options) {
    private static final int SCAN_COUNT = 1000;

    CompletableFuture<Void> run() {
        CompletableFuture<Void> done = new CompletableFuture<>();
        goOnFrom("0", done);
        return done;
    }

    private void goOnFrom(String cursor, CompletableFuture<Void> done) {
        router.sendTo(node, Request.keyless("SCAN").with(cursor, "MATCH", pattern, "COUNT", SCAN_COUNT))
                .thenCompose(reply -> Futures.all(requestsFor(reply.subList(1, reply.size()))
                                .map(this::send)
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

    private Stream<Request> requestsFor(List<Object> keys) {
        if (!options.equals(Invalidation.HARD)) {
            return keys.stream()
                    .map(key ->
                            options.addTo(Request.keyless("CACHE.INVALIDATE").with(key)));
        }
        return keys.stream()
                .collect(Collectors.groupingBy(key -> router.topology().slotOf(Request.text(key))))
                .values()
                .stream()
                .map(ofOneSlot -> Request.keyless("UNLINK").withAll(ofOneSlot));
    }

    /** A key of another type is no cached value. */
    private CompletableFuture<List<Object>> send(Request request) {
        return router.sendTo(node, request).exceptionally(error -> {
            if (!String.valueOf(Futures.cause(error).getMessage()).startsWith("WRONGTYPE")) {
                throw Futures.rethrow(error);
            }
            return List.of();
        });
    }
}
