package cacheguard;

import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * The ids that exist, in a Bloom filter that the library keeps built: at start, and again after a restart, failover or
 * flush, by one process at a time. Until it is built it passes every id.
 */
public interface Gate extends AutoCloseable {
    /** Lists the ids. */
    @FunctionalInterface
    interface IdLister {
        /** Gives {@code each} every id that exists, from the database's primary, on the thread that calls it. */
        void list(Consumer<String> each) throws Exception;
    }

    /** The filter's key. */
    String name();

    /** Whether it is built, and rules ids out. */
    boolean isReady();

    /**
     * Adds an id. Call it before the row's commit, so that the row is never hidden, and call {@link #addAgain} after
     * it.
     *
     * @throws OutageException while Redis is down or takes no writes. The row mustn't be committed then.
     */
    void add(String id);

    /** Adds an id after its row's commit, in case a build began since {@link #add}. In an outage it is queued. */
    Delivery addAgain(String id);

    /** Runs the transaction that creates a row, and adds its id before and after. */
    <T> T around(String id, Supplier<T> transaction);

    /** Stops keeping it built. The filter stays. */
    @Override
    void close();
}
