package cacheguard.internal.client;

import cacheguard.internal.transport.Futures;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;

/** A semaphore whose waiters hold no thread. */
public final class Permits {
    private final Set<CompletableFuture<Void>> waiting = new LinkedHashSet<>();
    private final Executor executor;
    private int free;

    Permits(int count, Executor executor) {
        free = count;
        this.executor = executor;
    }

    /** Fails with a time-out at the deadline. */
    public synchronized CompletableFuture<Void> acquire(long deadlineNanos) {
        if (free > 0) {
            free--;
            return CompletableFuture.completedFuture(null);
        }
        CompletableFuture<Void> turn = new CompletableFuture<>();
        waiting.add(turn);
        turn.whenComplete((done, error) -> withdraw(turn));
        return turn.orTimeout(Math.max(1, Futures.millisUntil(deadlineNanos)), TimeUnit.MILLISECONDS);
    }

    private synchronized void withdraw(CompletableFuture<Void> turn) {
        waiting.remove(turn);
    }

    public synchronized void release() {
        if (waiting.isEmpty()) {
            free++;
            return;
        }
        CompletableFuture<Void> next = waiting.iterator().next();
        waiting.remove(next);
        executor.execute(() -> {
            if (!next.complete(null)) {
                release();
            }
        });
    }
}
