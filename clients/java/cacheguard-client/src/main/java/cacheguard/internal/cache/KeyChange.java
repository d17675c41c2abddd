package cacheguard.internal.cache;

import cacheguard.Delivery;
import cacheguard.Invalidation;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.Invalidator;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** A key whose row a transaction changes. It heals even if this process dies. */
final class KeyChange {
    private static final long HEALS_IN_MS = 30_000;
    private static final CompletableFuture<byte[]> UNOPENED =
            CompletableFuture.failedFuture(new IllegalStateException());

    private final Client client;
    private final String key;
    /** What ends it, unless {@link #write} is stored. */
    private final Set<Invalidation> invalidations = new LinkedHashSet<>();

    private CompletableFuture<byte[]> token = UNOPENED;
    private Put write;

    KeyChange(Client client, String key) {
        this.client = client;
        this.key = key;
    }

    /**
     * {@code atCommit} is what to store then, or null. A framework's plain delete has no options, since it isn't sent
     * again at the end.
     */
    synchronized CompletableFuture<?> open(Invalidation options, Put atCommit) {
        Optional.ofNullable(options).ifPresent(invalidations::add);
        write = atCommit;
        if (token.isCompletedExceptionally()) {
            Request changing = Request.on("CACHE.CHANGING", key).with(HEALS_IN_MS);
            token = client.router
                    .send(options == null ? changing : Invalidator.with(options.withLag(Duration.ZERO), changing))
                    .thenApply(reply -> (byte[]) reply.get(0));
        }
        return token.whenComplete((opened, error) -> client.forgetLocally(key));
    }

    /** A plain write ends a plain delete's change, and the value may be a lock or a code. */
    synchronized void overwrite() {
        token = invalidations.isEmpty() ? UNOPENED : token;
    }

    synchronized void dropWrite() {
        write = null;
    }

    synchronized CompletableFuture<?> close() {
        Put through = write;
        List<Invalidation> options = List.copyOf(invalidations);
        return token.exceptionally(unopened -> null)
                .thenCompose(opened -> isStored(through, opened)
                        .thenCompose(isStored ->
                                isStored ? CompletableFuture.completedFuture(null) : remove(opened, options)));
    }

    private CompletableFuture<Boolean> isStored(Put through, byte[] opened) {
        if (through == null || opened == null || through.life().isOver()) {
            return CompletableFuture.completedFuture(false);
        }
        return client.router.send(through.writeTo(key).with("TOKEN", opened)).handle((reply, error) -> {
            client.forgetLocally(key);
            client.invalidator.dropRepeat(key);
            return error == null && reply.get(0) != null;
        });
    }

    /** {@code CHANGED} alone would leave a value that somebody has put meanwhile. */
    private CompletableFuture<List<Delivery>> remove(byte[] opened, List<Invalidation> options) {
        List<CompletableFuture<Delivery>> sent = new ArrayList<>();
        if (opened != null) {
            sent.add(client.invalidator.changed(key, opened));
        }
        options.forEach(each -> sent.add(client.invalidator.declare(List.of(key), each)));
        return Futures.all(sent);
    }
}
