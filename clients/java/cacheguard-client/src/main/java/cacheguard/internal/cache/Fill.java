package cacheguard.internal.cache;

import cacheguard.ReadStatus;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Request;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;

/**
 * A row on its way to Redis under a lease. No result here fails, since the caller has its row.
 *
 * @param write without its token
 * @param readSinceNanos the earliest that the row may have been read
 * @param isOverdue whether the lease was left to run out
 */
record Fill(Client client, String key, Request write, long readSinceNanos, boolean isOverdue) {
    static final long REFUSED = 0;
    private static final long UNKNOWN = -2;

    /** Gives the fresh time that the row got. */
    CompletableFuture<Long> send(byte[] token, long grantedNanos) {
        return client.tell(key, under(token, grantedNanos)).thenCompose(reply -> {
            long freshMs = reply == null ? UNKNOWN : reply.get(0) == null ? REFUSED : (Long) reply.get(0);
            return freshMs == REFUSED && isOverdue
                    ? sendLate().thenApply(done -> REFUSED)
                    : CompletableFuture.completedFuture(freshMs);
        });
    }

    /** Its token may only have run out. A new one will do, with the row's age. */
    private CompletableFuture<?> sendLate() {
        return client.tell(key, Request.on("CACHE.GETORMARK", key).with("HEDGE", 1, "GROUP", "cacheguard:late"))
                .thenApply(elements -> elements == null ? null : Reply.of(elements))
                .thenCompose(reply -> reply != null && reply.isGrant()
                        ? client.tell(key, under(reply.token(), System.nanoTime()))
                        : CompletableFuture.completedFuture(null));
    }

    /** The age is taken after the lease's reply, so that no delay can make it too small. */
    private Request under(byte[] token, long grantedNanos) {
        Request fill = write.copy().with("TOKEN", token);
        return grantedNanos - readSinceNanos > 0
                ? fill.with("AGE", (grantedNanos - readSinceNanos) / 1_000_000 + 1)
                : fill;
    }

    /** Callers that loaded side by side, as to make a token, must all get the one that stays. */
    CompletableFuture<Reply> storedInPlaceOf(Reply own) {
        return client.tell(key, Request.on("CACHE.READ", key)).thenApply(elements -> {
            Reply stored = elements == null ? own : Reply.of(elements);
            return stored.status() == ReadStatus.HIT && !Arrays.equals(stored.value(), own.value()) ? stored : own;
        });
    }
}
