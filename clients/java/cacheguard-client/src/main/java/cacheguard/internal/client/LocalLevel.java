package cacheguard.internal.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.ReadStatus;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Values and nulls in this process's memory. Each caller decodes its own copy, unless nobody could alter it. */
public final class LocalLevel {
    private final Cache<String, Kept> entries;
    private final long maxAgeMs;
    private final long refreshMs;

    /** Compared by identity. Without a reply, it marks a read that is under way. */
    public static final class Kept {
        public final Reply reply;
        /** The decoded value, once it is known that callers may share it. */
        public volatile Object shared;

        final long untilNanos;

        Kept(Reply reply, long untilNanos) {
            this.reply = reply;
            this.untilNanos = untilNanos;
        }
    }

    public LocalLevel(int maxEntries, Duration maxAge, Duration refresh) {
        entries = Caffeine.newBuilder()
                .maximumSize(maxEntries)
                .executor(Runnable::run)
                .build();
        maxAgeMs = Checks.millis(maxAge);
        refreshMs = Checks.millis(refresh);
    }

    /** Null if it has nothing fresh. */
    public Kept get(String key) {
        Kept kept = entries.getIfPresent(key);
        return kept != null && kept.untilNanos - System.nanoTime() > 0 ? kept : null;
    }

    /** Gives null unless the key is fresh, and not yet due for an early refresh. */
    public CompletableFuture<Reply> fetch(Router router, String key) {
        if (!UTF_8.newEncoder().canEncode(key)) {
            // The server would name such a key otherwise in its message, and so it would never go.
            return CompletableFuture.completedFuture(null);
        }
        // An invalidation that overtakes the reply removes this mark, and the reply is then not kept.
        // Reads that overlap share it, or on a hot key each would undo the one before.
        long sentNanos = System.nanoTime();
        Kept mark = entries.asMap()
                .compute(key, (it, known) -> known != null && known.reply == null ? known : new Kept(null, sentNanos));
        return router.sendTracked(Request.on("CACHE.GET", key))
                // The read that follows meets the same fault, and knows what to do about it.
                .exceptionally(error -> null)
                .thenApply(elements -> {
                    if (elements == null) {
                        return null;
                    }
                    Reply reply = Reply.of(elements);
                    boolean isHit = reply.status() == ReadStatus.HIT;
                    // No message comes when a value turns stale, and one for an expiry can come late.
                    long ms = reply.ms() < 0 ? maxAgeMs : Math.min(maxAgeMs, reply.ms() - (isHit ? refreshMs : 0));
                    if (ms <= 0 || !isHit && reply.status() != ReadStatus.NULL) {
                        return null;
                    }
                    Reply local = new Reply(ReadStatus.LOCAL, reply.value(), null, 0);
                    entries.asMap().replace(key, mark, new Kept(local, sentNanos + TimeUnit.MILLISECONDS.toNanos(ms)));
                    return reply;
                })
                .whenComplete((reply, error) -> entries.asMap().remove(key, mark));
    }

    /** Null is every key. */
    void forget(String key) {
        if (key == null) {
            entries.invalidateAll();
        } else {
            entries.invalidate(key);
        }
    }
}
