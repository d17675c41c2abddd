package cacheguard.internal.client;

import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Log;
import cacheguard.internal.transport.Threads;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/** The reloads that run after their caller has been given the old value. */
public final class Refreshes {
    private final Semaphore places;
    private final int most;
    private final Threads threads;

    Refreshes(int most, Threads threads) {
        places = new Semaphore(most);
        this.most = most;
        this.threads = threads;
    }

    /** If too many are running it gives the leases back at once, and a later read tries again. */
    public void start(UnaryOperator<Runnable> context, Supplier<CompletableFuture<?>> reload, Runnable giveBack) {
        if (!places.tryAcquire()) {
            giveBack.run();
            return;
        }
        AtomicReference<CompletableFuture<?>> started = new AtomicReference<>(CompletableFuture.completedFuture(null));
        Futures.attempt(() -> CompletableFuture.runAsync(context.apply(() -> started.set(reload.get())), threads))
                .thenCompose(done -> started.get())
                .whenComplete((rows, error) -> {
                    if (error != null) {
                        Log.warn("A background refresh failed", Futures.cause(error));
                    }
                    giveBack.run();
                    places.release();
                });
    }

    /** No more start afterwards. */
    void awaitAll(Duration longest) throws InterruptedException {
        if (!places.tryAcquire(most, Futures.nanos(longest), TimeUnit.NANOSECONDS)) {
            Log.warn("Closing without waiting longer for a background refresh", null);
        }
    }
}
