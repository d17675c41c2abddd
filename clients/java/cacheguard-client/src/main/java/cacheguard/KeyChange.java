package cacheguard;

import cacheguard.transport.Futures;
import cacheguard.transport.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** A key whose row a transaction changes. It heals even if this process dies. */
final class KeyChange {
    private static final long HEALS_IN_MS = 30_000;

    private final Cacheguard client;
    private final String key;
    /** What ends it, unless {@link #write} is stored. */
    private final Set<Invalidation> invalidations = new LinkedHashSet<>();

    private CompletableFuture<byte[]> token;
    private Request write;

    KeyChange(Cacheguard client, String key) {
        this.client = client;
        this.key = key;
    }

    /** {@code atCommit} is what to store then, or null. */
    synchronized CompletableFuture<?> open(Invalidation options, Request atCommit) {
        invalidations.add(options);
        write = atCommit;
        if (token == null || token.isCompletedExceptionally()) {
            Request changing = Request.on("CACHE.CHANGING", key).with(HEALS_IN_MS);
            token = client.router()
                    .send(options.withLag(Duration.ZERO).addTo(changing))
                    .thenApply(reply -> (byte[]) reply.get(0));
        }
        return token.whenComplete((opened, error) -> client.forgetLocally(key));
    }

    synchronized void dropWrite() {
        write = null;
    }

    synchronized CompletableFuture<?> close() {
        Request through = write;
        List<Invalidation> options = List.copyOf(invalidations);
        return token.exceptionally(unopened -> null)
                .thenCompose(opened -> isStored(through, opened)
                        .thenCompose(isStored ->
                                isStored ? CompletableFuture.completedFuture(null) : remove(opened, options)));
    }

    private CompletableFuture<Boolean> isStored(Request through, byte[] opened) {
        if (through == null || opened == null) {
            return CompletableFuture.completedFuture(false);
        }
        return client.router().send(through.with("TOKEN", opened)).handle((reply, error) -> {
            client.forgetLocally(key);
            client.invalidator().dropRepeat(key);
            return error == null && reply.get(0) != null;
        });
    }

    /** {@code CHANGED} alone would leave a value that somebody has put meanwhile. */
    private CompletableFuture<List<Delivery>> remove(byte[] opened, List<Invalidation> options) {
        List<CompletableFuture<Delivery>> sent = new ArrayList<>();
        if (opened != null) {
            sent.add(client.invalidator().changed(key, opened));
        }
        options.forEach(each -> sent.add(client.invalidator().declare(List.of(key), each)));
        return Futures.all(sent);
    }
}
