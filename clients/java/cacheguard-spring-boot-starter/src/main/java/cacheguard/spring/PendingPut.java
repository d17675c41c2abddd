package cacheguard.spring;

import cacheguard.ReadStatus;
import cacheguard.Delivery;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.client.Reply;
import cacheguard.internal.client.Invalidator;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/**
 * A put that follows a commit. By then the database's locks are gone, so a plain write could land after a later
 * transaction's invalidation. This takes a lease before the commit, and removes the key if it has changed since.
 *
 * @param <V> the type of the value
 */
final class PendingPut<V> {
    /** How long readers wait for a slow commit. The token still fills afterwards. */
    private static final long HOLD_MS = 250;
    /** These leases stand for no query, so together they take one permit. */
    private static final String GROUP = "cacheguard:puts";

    private final CacheCore<V> cache;
    private final String key;
    private final Reply reply;
    private final Future<?> release;

    private PendingPut(CacheCore<V> cache, String key, Reply reply) {
        this.cache = cache;
        this.key = key;
        this.reply = reply;
        release = cache.client.threads.after(HOLD_MS, this::giveLeaseBack);
    }

    static <V> CompletableFuture<PendingPut<V>> prepare(CacheCore<V> cache, String key) {
        return cache.client
                .router
                .send(Request.on("CACHE.INVALIDATE", key))
                .thenCompose(done -> cache.client.router.send(
                        Request.on("CACHE.GETORMARK", key).with("GROUP", GROUP)))
                .handle((reply, error) ->
                        new PendingPut<>(cache, key, error == null ? Reply.of(reply) : Reply.NO_LEASE));
    }

    /** Call it once the commit has worked. A null {@code ttl} is the cache's. */
    Delivery complete(V value, Duration ttl, Collection<String> tags) {
        Invalidator invalidator = cache.client.invalidator;
        boolean wasOvertaken = reply.status() == ReadStatus.WAIT || reply.value() != null;
        if (!wasOvertaken) {
            // Where a limit refuses the lease, a plain write is still better than a miss that can't be loaded.
            Request write = cache.writeOf(key, cache.encode(key, value), ttl, true, tags);
            if (reply.token() == null) {
                return Futures.join(invalidator.overwrite(key, write));
            }
            if (Futures.join(cache.client
                    .router
                    .send(write.with("TOKEN", reply.token()))
                    .handle((stored, error) -> error == null && stored.get(0) != null))) {
                release.cancel(false);
                cache.client.forgetLocally(key);
                return Delivery.SENT;
            }
        }
        return Futures.join(invalidator.keys(List.of(key), cache.options.invalidation));
    }

    /** For a commit that failed. */
    void cancel() {
        if (release.cancel(false)) {
            giveLeaseBack();
        }
    }

    private void giveLeaseBack() {
        if (reply.token() != null) {
            cache.client.router.send(Request.on("CACHE.ABORT", key).with(reply.token()));
        }
    }
}
