package cacheguard.internal.transport;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;

/** Small helpers for futures. */
public final class Futures {
    private Futures() {}

    public static Throwable cause(Throwable error) {
        while ((error instanceof CompletionException || error instanceof ExecutionException)
                && error.getCause() != null) {
            error = error.getCause();
        }
        return error;
    }

    /** Throws a loader's checked exception as it is, so that callers catch what they would without a cache. */
    @SuppressWarnings("unchecked")
    public static <E extends Throwable> RuntimeException rethrow(Throwable error) throws E {
        throw (E) error;
    }

    public static <T> CompletableFuture<T> attempt(Callable<? extends CompletionStage<T>> start) {
        try {
            return start.call().toCompletableFuture();
        } catch (Throwable error) {
            return CompletableFuture.failedFuture(error);
        }
    }

    public static <T> CompletableFuture<List<T>> all(List<CompletableFuture<T>> futures) {
        return CompletableFuture.allOf(futures.toArray(CompletableFuture<?>[]::new))
                .thenApply(done -> futures.stream().map(CompletableFuture::join).toList());
    }

    public static <T> CompletableFuture<Void> each(List<T> all, Function<T, CompletableFuture<?>> step) {
        return CompletableFuture.allOf(all.stream().map(step).toArray(CompletableFuture<?>[]::new));
    }

    public static <T> void forward(CompletableFuture<? extends T> from, CompletableFuture<T> to) {
        from.whenComplete((value, error) -> {
            if (error == null) {
                to.complete(value);
            } else {
                to.completeExceptionally(cause(error));
            }
        });
    }

    /** For a short command. An interrupt stays pending, since giving up would leave it unknown what was done. */
    public static <T> T join(CompletableFuture<T> future) {
        try {
            return future.join();
        } catch (CompletionException error) {
            throw rethrow(cause(error));
        }
    }

    /** A century stands for any longer time, so that no sum of times overflows. */
    public static long nanos(Duration time) {
        Duration century = Duration.ofDays(36_500);
        return (time.compareTo(century) < 0 ? time : century).toNanos();
    }

    public static long millisUntil(long deadlineNanos) {
        return TimeUnit.NANOSECONDS.toMillis(deadlineNanos - System.nanoTime());
    }
}
