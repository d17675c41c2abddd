package cacheguard.internal.cache;

import cacheguard.Delivery;
import cacheguard.Invalidation;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.Invalidator;
import cacheguard.internal.client.Reply;
import cacheguard.internal.client.Terms;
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
    /** In place of a write's number, for a row that was loaded. Any doubt drops it. */
    static final int LOADED = Integer.MAX_VALUE;

    private static final long HEALS_IN_MS = 30_000;
    private static final CompletableFuture<byte[]> UNOPENED =
            CompletableFuture.failedFuture(new IllegalStateException());

    private final Client client;
    private final String key;
    /** What ends it, unless {@link #write} is stored. */
    private final Set<Invalidation> invalidations = new LinkedHashSet<>();

    private CompletableFuture<byte[]> token = UNOPENED;
    private boolean isKept;
    /** The unit's own delete or clear has come since, so the server would refuse a write-through. */
    private boolean isSpoiled;

    private boolean isDueAnyway;
    /** The application's cache would make that write after all the others. */
    private boolean isDueAtCommit;

    private boolean mayPrecedeItsWrite;
    /** The unit has found the key missing since, so what it sets may be a row that it has read. */
    private boolean wasMissed;

    private boolean isPublished;
    private boolean isOverwritten;
    /** That of its last write. */
    private Timing timing = Timing.ANNOUNCED;

    private Put write;
    private int writeNumber;

    KeyChange(Client client, String key) {
        this.client = client;
        this.key = key;
    }

    /** A plain delete has no options, since it isn't sent again at the end. {@code atCommit} may be null. */
    synchronized void note(Timing when, Invalidation options, Put atCommit, int number) {
        if (when != Timing.ANNOUNCED) {
            Optional.ofNullable(options).ifPresent(invalidations::add);
            timing = when;
            write = atCommit;
            writeNumber = number;
            isPublished = isOverwritten = false;
            wasMissed = false;
            mayPrecedeItsWrite |= when == Timing.NOW || when == Timing.BY_HAND;
            isDueAnyway |= when != Timing.AT_COMMIT;
            isDueAtCommit |= when == Timing.AT_COMMIT;
        }
    }

    synchronized CompletableFuture<?> open(Timing when, Invalidation options) {
        if (token.isCompletedExceptionally() || isKept && when.isAtOnce() || isSpoiled && write != null) {
            isKept = !when.isAtOnce();
            isSpoiled = false;
            Request changing = Request.on("CACHE.CHANGING", key).with(HEALS_IN_MS);
            Request request = isKept ? changing.with("KEEP") : Terms.of(options.withLag(Duration.ZERO), changing);
            token = token.thenCompose(old -> client.invalidator.changed(key, old, false))
                    .exceptionally(unopened -> null)
                    .thenCompose(closed -> client.router.send(request))
                    .thenApply(reply -> (byte[]) reply.get(0));
        }
        isSpoiled |= when == Timing.BY_HAND;
        return token.whenComplete((opened, error) -> client.forgetLocally(key));
    }

    synchronized boolean isOnlyAnnounced() {
        return timing == Timing.ANNOUNCED;
    }

    /** What the unit has put, or null. */
    synchronized Reply ownRow() {
        return write == null || writeNumber == LOADED || write.life().isOver() ? null : write.row();
    }

    /** For a row that the unit has loaded since its eviction. */
    synchronized void storeLoaded(Put row) {
        if (timing == Timing.AFTER_ITS_WRITE
                && !isDueAtCommit
                && !mayPrecedeItsWrite
                && (write == null || writeNumber == LOADED)) {
            write = row;
            writeNumber = LOADED;
        }
    }

    /** Stores its value now, unless the application's own cache wouldn't have yet. */
    synchronized CompletableFuture<?> publish() {
        Put early = write;
        if (early == null || !timing.isAtOnce()) {
            return CompletableFuture.completedFuture(null);
        }
        write = null;
        isPublished = true;
        return client.invalidator.overwrite(key, early.writeTo(key));
    }

    /** The unit has written the key by hand, after all that it has done to it. The value may be a lock or a code. */
    synchronized void overwrite(boolean isSet) {
        if (timing.isAtOnce() || timing == Timing.BY_HAND) {
            isOverwritten = !isDueAtCommit && !(isSet && wasMissed && mayPrecedeItsWrite);
            write = null;
        }
    }

    synchronized void noteMiss() {
        wasMissed = true;
        dropWriteAfter(LOADED - 1);
    }

    synchronized void spoil() {
        isSpoiled = true;
    }

    synchronized void dropWriteAfter(int number) {
        write = writeNumber > number ? null : write;
    }

    synchronized CompletableFuture<Delivery> close(boolean commits) {
        Put through = write;
        boolean isDue = isDueAnyway || commits && isDueAtCommit;
        List<Invalidation> options =
                !isDue || isOverwritten || isPublished && commits ? List.of() : List.copyOf(invalidations);
        // CHANGED would take a value that is to stay as a stale one.
        boolean keeps = isKept && (!isDue || !options.isEmpty());
        return token.exceptionally(unopened -> null)
                .thenCompose(opened -> isStored(through, opened)
                        .thenCompose(isStored -> isStored
                                ? CompletableFuture.completedFuture(Delivery.SENT)
                                : remove(opened, keeps, options, through)));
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
    private CompletableFuture<Delivery> remove(byte[] opened, boolean keeps, List<Invalidation> options, Put refused) {
        List<CompletableFuture<Delivery>> sent = new ArrayList<>();
        if (opened != null && !keeps) {
            sent.add(client.invalidator.changed(key, opened, false));
        }
        options.forEach(each -> sent.add(client.invalidator.declare(List.of(key), each)));
        if (opened != null && keeps) {
            sent.add(client.invalidator.changed(key, opened, true));
        }
        return Invalidator.slowest(sent)
                .thenCompose(delivery -> delivery == Delivery.SENT
                                && refused != null
                                && refused.insists()
                                && !refused.life().isOver()
                        ? client.invalidator.overwrite(key, refused.writeTo(key))
                        : CompletableFuture.completedFuture(delivery));
    }
}
