package cacheguard.internal.client;

import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;

/** A letter for every primary. It remembers those that it has reached, so that only the others are tried again. */
class OfEveryNode implements Outbox.Letter {
    protected final Router router;
    protected final Set<Primary> reached = ConcurrentHashMap.newKeySet();
    private final Object identity;
    private final String prefix;
    private final Function<Primary, CompletableFuture<?>> sendTo;

    OfEveryNode(Router router, Object identity, String prefix, Function<Primary, CompletableFuture<?>> sendTo) {
        this.router = router;
        this.identity = identity;
        this.prefix = prefix;
        this.sendTo = sendTo;
    }

    @Override
    public CompletableFuture<?> send() {
        return send(System.nanoTime());
    }

    private CompletableFuture<Void> send(long sinceNanos) {
        // A node without slots may be one that has failed, and has been replaced.
        return router.layout()
                .thenCompose(layout -> CompletableFuture.allOf(
                        sendTo(layout.primaries()), sendTo(layout.spares()).exceptionally(error -> null)))
                .exceptionallyCompose(error -> router.outwait(error, sinceNanos, () -> send(sinceNanos)));
    }

    private CompletableFuture<Void> sendTo(List<? extends Primary> nodes) {
        return CompletableFuture.allOf(nodes.stream()
                .filter(node -> !reached.contains(node))
                .map(node -> deliver(node).thenRun(() -> reached.add(node)))
                .toArray(CompletableFuture<?>[]::new));
    }

    protected CompletableFuture<?> deliver(Primary node) {
        return sendTo.apply(node);
    }

    @Override
    public boolean hasReached(Primary node) {
        return reached.contains(node);
    }

    @Override
    public boolean outdates(String key, Primary node) {
        return key.startsWith(prefix) && !hasReached(node);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof OfEveryNode letter && identity.equals(letter.identity);
    }

    @Override
    public int hashCode() {
        return identity.hashCode();
    }
}
