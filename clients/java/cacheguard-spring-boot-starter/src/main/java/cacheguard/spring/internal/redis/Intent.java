package cacheguard.spring.internal.redis;

import cacheguard.internal.cache.Ambient;
import cacheguard.spring.internal.work.Waits;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/**
 * What the commands that pass a connection are meant for. The application's own cache makes their final keys and bytes,
 * and an intent that was opened above it says which {@code GET} is a loader's.
 *
 * <p>A method's result takes the place of the application's command. If it is null or fails, that command is sent.
 */
public abstract class Intent {
    private static final Ambient<Intent> OPEN = new Ambient<>();

    private CompletableFuture<?> pending;

    /** Null if there is none. */
    public static Intent open() {
        return OPEN.get();
    }

    /** With a null {@code intent} it hides any that is open. */
    public static <T> T within(Intent intent, Supplier<T> work) {
        return OPEN.with(intent, work);
    }

    /** If not, a write returns at once, and joins {@link #takePending}. */
    public boolean mayBlock() {
        return true;
    }

    public boolean goesOnInAnOutage() {
        return false;
    }

    /** Whether any value that the application's own read finds will do. */
    public boolean takesAnyHit(Server server, String key) {
        return true;
    }

    /** The application's own read has found it. */
    public void noteHit(Server server, String key, byte[] value) {}

    public CompletableFuture<byte[]> get(Server server, String key) {
        return null;
    }

    /** A null {@code ttl} is none. */
    public CompletableFuture<?> set(Server server, String key, byte[] value, Duration ttl) {
        return null;
    }

    /** After any write that was sent as it is. It is no {@code SET} if it has a condition, or changes a value. */
    public void noteWrite(Server server, String key, boolean isSet) {}

    public CompletableFuture<?> delete(Server server, List<String> keys) {
        return null;
    }

    /** Before a delete that is sent as it is. Null if there is nothing to wait for. */
    public CompletableFuture<?> beforeDelete(Server server, List<String> keys) {
        return null;
    }

    public void noteDelete(Server server, List<String> keys) {}

    /** In place of {@code KEYS} or {@code SCAN}, which then finds nothing. */
    public CompletableFuture<?> clear(Server server, String pattern) {
        return null;
    }

    /** Before such a command is sent as it is. Null if its keys are of no interest. */
    public CompletableFuture<?> beginListing(Server server, String pattern) {
        return null;
    }

    public void noteListed(int count) {}

    final synchronized void addPending(CompletableFuture<?> write) {
        pending = pending == null ? write : CompletableFuture.allOf(pending, write);
    }

    /** The writes that are under way, or null. */
    public final synchronized CompletableFuture<?> takePending() {
        CompletableFuture<?> all = pending;
        pending = null;
        return all;
    }

    /**
     * For a caller that may block. Spring would not have waited for these, but then its next read may overtake them.
     */
    public final void awaitPending() {
        Optional.ofNullable(takePending()).map(Waits::brieflyFor).ifPresent(CompletableFuture::join);
    }
}
