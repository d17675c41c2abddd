package cacheguard.spring.internal.cache;

import cacheguard.internal.transport.Log;
import cacheguard.internal.transport.Threads;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/**
 * The evictions of methods that were cancelled. A cache may block, and a cancel often comes on an event loop. So they
 * have a thread of their own, and only one, since an outage makes many callers cancel.
 */
final class LateEvictions {
    private static final int MOST_WAITING = 10_000;
    private static final Executor THREAD = new ThreadPoolExecutor(
            0, 1, 1, TimeUnit.MINUTES, new LinkedBlockingQueue<>(MOST_WAITING), Threads.daemons("cacheguard-evictor"));

    private LateEvictions() {}

    /** Throws if too many wait already. */
    static void add(Runnable eviction) {
        THREAD.execute(() -> attempt(eviction));
    }

    /** Nobody is left to hear of its failure. */
    static void attempt(Runnable step) {
        try {
            step.run();
        } catch (RuntimeException error) {
            Log.warn("Could not evict for a method that was cancelled", error);
        }
    }
}
