package cacheguard.spring;

import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheErrorHandler;

/**
 * The puts and evictions of a method that returns a future or a publisher. Spring makes them on the thread that the
 * result ends on, whose tenant their keys and bytes need. But they wait for Redis, and on one of Lettuce's own threads
 * would wait for themselves. So only the waiting moves to another thread.
 */
final class LateWrites {
    private final Supplier<CacheErrorHandler> errors;
    /** Null once the method's caller has its future or publisher. */
    private volatile Thread caller = Thread.currentThread();

    private CompletableFuture<Void> pending = CompletableFuture.completedFuture(null);

    LateWrites(Supplier<CacheErrorHandler> errors) {
        this.errors = errors;
    }

    void callHasReturned() {
        caller = null;
    }

    void add(Runnable write, BiConsumer<CacheErrorHandler, RuntimeException> onError) {
        if (Thread.currentThread() == caller) {
            write.run();
            return;
        }
        Runnable handled = () -> {
            try {
                write.run();
            } catch (RuntimeException error) {
                onError.accept(errors.get(), error);
            }
        };
        synchronized (this) {
            pending = pending.thenRunAsync(handled, AsyncResults.BLOCKING::schedule);
        }
    }

    /** Completes when those that were added are done. A retry starts afresh. */
    synchronized CompletableFuture<Void> done() {
        CompletableFuture<Void> all = pending;
        pending = all.exceptionally(error -> null);
        return all;
    }
}
