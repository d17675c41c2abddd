package cacheguard;

import cacheguard.internal.cache.MergedWaits;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.PrefixScan;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Threads;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;

/** One acquisition of a lock. It is renewed until it is released, and belongs to no thread. */
public final class LockHold implements AutoCloseable {

    private final Router router;
    private final Threads threads;
    private final String name;
    private final String owner;
    private final long ttlMs;
    private final long fence;
    private final CompletableFuture<Void> lost = new CompletableFuture<>();
    private final AtomicBoolean isReleased = new AtomicBoolean();
    private final Future<?> renewer;
    private final AtomicReference<Future<?>> watchdog = new AtomicReference<>();
    private volatile long heldUntilNanos;

    /** The server's TTL began no earlier than {@code sentNanos}. */
    private LockHold(Attempt attempt, long fence, long sentNanos) {
        router = attempt.router;
        threads = attempt.threads;
        name = attempt.name;
        owner = attempt.owner;
        ttlMs = attempt.ttlMs;
        this.fence = fence;
        heldUntilNanos = sentNanos + TimeUnit.MILLISECONDS.toNanos(ttlMs);
        renewer = threads.every(ttlMs / 3, this::renew);
        watch();
    }

    /** Gives null if the lock wasn't free in time. Cancelling the result frees whatever it may have been granted. */
    static CompletableFuture<LockHold> acquire(
            Router router, Threads threads, String name, Duration ttl, Duration wait) {
        long deadline = System.nanoTime() + Futures.nanos(wait);
        Attempt attempt = new Attempt(
                router,
                threads,
                name,
                PrefixScan.OWNER_PREFIX + UUID.randomUUID(),
                Checks.millis(ttl),
                deadline,
                new CompletableFuture<>());
        attempt.ask(0);
        return attempt.result;
    }

    private record Attempt(
            Router router,
            Threads threads,
            String name,
            String owner,
            long ttlMs,
            long deadlineNanos,
            CompletableFuture<LockHold> result) {
        /** The owner may acquire again, so a lost reply can be asked for once more. */
        void ask(long blockMs) {
            ask(blockMs, false);
        }

        private void ask(long blockMs, boolean wasLate) {
            long sent = System.nanoTime();
            CompletableFuture<List<Object>> asked =
                    router.sendBlocking(Request.on("LOCK.ACQUIRE", name).with(owner, "PX", ttlMs), blockMs);
            if (blockMs > 0) {
                result.whenComplete((hold, error) -> asked.cancel(false));
            }
            asked.whenComplete((reply, error) -> {
                boolean isGranted = error == null && reply.get(0) != null;
                if (error != null || result.isDone()) {
                    Runnable release =
                            () -> router.send(Request.on("LOCK.RELEASE", name).with(owner));
                    release.run();
                    // The server may grant it between that and seeing the blocked connection close.
                    threads.after(MergedWaits.POLL_MS, release);
                    result.completeExceptionally(error != null ? error : new CancellationException());
                } else if (isGranted && blockMs > 0) {
                    // The TTL began at some point of the wait. Acquiring again gives it a known start.
                    ask(0);
                } else if (isGranted
                        && !wasLate
                        && TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - sent) > ttlMs / 3) {
                    // A grant that was slow to arrive may have run out, or would before its first renewal.
                    ask(0, true);
                } else if (isGranted) {
                    LockHold hold = new LockHold(this, (Long) reply.get(0), sent);
                    if (!result.complete(hold)) {
                        hold.releaseAsync();
                    }
                } else if (Futures.millisUntil(deadlineNanos) <= 0) {
                    result.complete(null);
                } else if (blockMs == 0) {
                    ask(Futures.millisUntil(deadlineNanos));
                } else {
                    threads.pause(MergedWaits.POLL_MS)
                            .whenComplete((over, closed) -> ask(Futures.millisUntil(deadlineNanos)));
                }
            });
        }
    }

    private void renew() {
        long sent = System.nanoTime();
        router.send(Request.on("LOCK.EXTEND", name).with(owner, "PX", ttlMs)).thenAccept(reply -> {
            if (reply.get(0).equals(1L)) {
                heldUntilNanos = sent + TimeUnit.MILLISECONDS.toNanos(ttlMs);
            } else {
                lose();
            }
        });
    }

    /** A timer of its own, because a renewal can hang for longer than the lock lasts. */
    private void watch() {
        Future<?> next = threads.after(Futures.millisUntil(heldUntilNanos) + 1, () -> {
            if (!isLost() && !isReleased.get()) {
                watch();
            }
        });
        watchdog.set(next);
    }

    private void lose() {
        if (!isReleased.get()) {
            renewer.cancel(false);
            lost.complete(null);
        }
    }

    /** Send it with each write, and have the store refuse a number lower than the highest that it has seen. */
    public long fence() {
        return fence;
    }

    /** Whether a renewal found the lock gone, or a whole TTL has passed with none confirmed. */
    public boolean isLost() {
        if (System.nanoTime() - heldUntilNanos >= 0) {
            lose();
        }
        return lost.isDone();
    }

    /** Completes if the lock is lost before it is released. */
    public CompletableFuture<Void> whenLost() {
        return lost.thenRunAsync(() -> {}, threads);
    }

    /** Frees the lock. The result fails with {@link LockLostException} if it had been lost. */
    public CompletableFuture<Void> releaseAsync() {
        boolean wasLost = isLost();
        if (isReleased.getAndSet(true)) {
            return CompletableFuture.completedFuture(null);
        }
        renewer.cancel(false);
        watchdog.get().cancel(false);
        Request release = Request.on("LOCK.RELEASE", name).with(owner);
        // The first may have taken effect, so the reply to a second says nothing about a loss. If that fails too, the
        // lock ends with its TTL.
        return router.sendOnce(release)
                .exceptionallyCompose(lostReply -> router.send(release).thenApply(reply -> List.of(1L)))
                .handleAsync(
                        (reply, error) -> {
                            if (wasLost || error == null && reply.get(0).equals(0L)) {
                                throw new LockLostException(name);
                            }
                            return null;
                        },
                        threads);
    }

    /**
     * Frees the lock.
     *
     * @throws LockLostException if it had been lost
     */
    @Override
    public void close() {
        Futures.join(releaseAsync());
    }
}
