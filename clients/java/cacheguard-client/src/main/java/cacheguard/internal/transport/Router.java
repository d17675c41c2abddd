package cacheguard.internal.transport;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Sends each request to its server, through some Redis client. Its errors are those of {@link Errors#explained}. */
public interface Router {
    /** {@code onChange} hears of a tracked key, or of null for all of them. */
    record Settings(Threads threads, Duration timeout, int maxWaiters, Consumer<String> onChange) {}

    /** One of the servers that have the keys. */
    interface Primary {}

    /** {@code spares} are the primaries without a slot, to which keys may be moving. */
    record Layout(List<? extends Primary> primaries, List<? extends Primary> spares) {}

    CompletableFuture<List<Object>> send(Request request);

    /** For one that isn't safe to repeat after a lost connection. */
    CompletableFuture<List<Object>> sendOnce(Request request);

    CompletableFuture<List<Object>> sendTo(Primary primary, Request request);

    /**
     * Sends it with a {@code BLOCK}, on a connection of its own. If all of those are in use, or that one fails or is
     * redirected, it is sent without, so the caller must be ready to ask again.
     */
    CompletableFuture<List<Object>> sendBlocking(Request request, long blockMs, Object... onlyIfBlocking);

    /** Whether the server can say which keys have changed, as a local level needs. */
    default boolean tracks() {
        return false;
    }

    /** Gives null if the key can't be tracked. */
    default CompletableFuture<List<Object>> sendTracked(Request request) {
        return CompletableFuture.completedFuture(null);
    }

    /** If the error comes of a planned failover, it may pause and try again. Otherwise it fails with the error. */
    default <T> CompletableFuture<T> outwait(Throwable error, long sinceNanos, Supplier<CompletableFuture<T>> again) {
        return CompletableFuture.failedFuture(error);
    }

    boolean isCluster();

    CompletableFuture<Layout> layout();

    CompletableFuture<? extends Primary> primaryOf(String key);

    /** Keys with the same result can be in one command. */
    int slotOf(String key);

    void close();
}
