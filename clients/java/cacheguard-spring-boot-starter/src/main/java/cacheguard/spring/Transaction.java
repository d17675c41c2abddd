package cacheguard.spring;

import static java.lang.System.Logger.Level.WARNING;

import cacheguard.Load;
import cacheguard.Lookup;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Supplier;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** What a transaction has done to the caches. Only it sees that until it commits. */
final class Transaction implements TransactionSynchronization {
    /** How long other callers wait for a row that a transaction has loaded and may yet roll back. */
    private static final Duration GRACE = Duration.ofMillis(250);

    private final boolean isReadOnly = TransactionSynchronizationManager.isCurrentTransactionReadOnly();
    private final Map<Place, Change> changes = new LinkedHashMap<>();
    private final Set<CacheguardCache> cleared = new HashSet<>();
    private final List<Runnable> evictions = new ArrayList<>();
    private boolean distrustsEverything;
    /** Null until it has ended. */
    private Integer status;

    private record Place(CacheguardCache cache, String key) {}

    /**
     * @param seen what the transaction reads meanwhile; null for a miss
     * @param commit makes the change
     * @param doubt is run in its place if the value may be wrong, or the transaction may not have committed
     * @param replaced is run if a later change takes its place
     */
    private record Change(Supplier<Lookup<Object>> seen, Runnable commit, Runnable doubt, Runnable replaced) {
        Change doubted() {
            return new Change(null, doubt, doubt, replaced);
        }
    }

    /** Null outside a transaction. */
    static Transaction current() {
        if (!TransactionSynchronizationManager.isSynchronizationActive()
                || !TransactionSynchronizationManager.isActualTransactionActive()) {
            return null;
        }
        Transaction known = (Transaction) TransactionSynchronizationManager.getResource(Transaction.class);
        if (known != null) {
            return known;
        }
        Transaction fresh = new Transaction();
        TransactionSynchronizationManager.registerSynchronization(fresh);
        fresh.resume();
        return fresh;
    }

    /** Null if Redis is to be asked. A miss from here takes no lease, and its result is not stored. */
    synchronized Lookup<Object> seen(CacheguardCache cache, String key) {
        Change change = changes.get(new Place(cache, key));
        if (status != null || change == null && !distrustsEverything && !cleared.contains(cache)) {
            return null;
        }
        return change == null || change.seen == null ? new Lookup<>(false, null, null) : change.seen.get();
    }

    /** {@code seen} is null for an eviction. */
    void write(CacheguardCache cache, String key, Supplier<Lookup<Object>> seen, Runnable write) {
        Runnable evict = () -> cache.evictNow(key);
        keep(new Place(cache, key), new Change(seen, write, evict, () -> {}));
    }

    /** A transaction that writes may have read its own rows, which mustn't be cached before they are committed. */
    void fill(CacheguardCache cache, Load<Object> load, Runnable fill) {
        if (isReadOnly) {
            fill.run();
            return;
        }
        load.releaseWaitersAfter(GRACE);
        // A later read runs the method again, since nothing here would learn of another thread's eviction.
        keep(new Place(cache, load.key()), new Change(null, fill, load::cancel, load::cancel), false);
    }

    private void keep(Place place, Change change) {
        keep(place, change, true);
    }

    /** An asynchronous method can finish after its transaction has. A write made during a load outranks the load. */
    private synchronized void keep(Place place, Change change, boolean replaces) {
        if (status != null) {
            settle(change);
        } else if (!replaces && seen(place.cache, place.key) != null) {
            change.replaced.run();
        } else {
            Optional.ofNullable(changes.put(place, change)).ifPresent(earlier -> earlier.replaced.run());
        }
    }

    synchronized void clear(CacheguardCache cache, Runnable clear) {
        changes.replaceAll((place, change) -> place.cache == cache ? change.doubted() : change);
        cleared.add(cache);
        atCommit(clear);
    }

    /** For a tag, of which nobody here knows which keys have it. */
    synchronized void evictAnything(Runnable eviction) {
        doubtAll();
        distrustsEverything = true;
        atCommit(eviction);
    }

    synchronized void atCommit(Runnable eviction) {
        if (status == null) {
            evictions.add(eviction);
        } else {
            eviction.run();
        }
    }

    private synchronized void doubtAll() {
        changes.replaceAll((place, change) -> change.doubted());
    }

    @Override
    public void savepointRollback(Object savepoint) {
        doubtAll();
    }

    @Override
    public void suspend() {
        TransactionSynchronizationManager.unbindResourceIfPossible(Transaction.class);
    }

    @Override
    public void resume() {
        TransactionSynchronizationManager.bindResource(Transaction.class, this);
    }

    /** Before the application's own listeners, which may read what was evicted. */
    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    @Override
    public void afterCommit() {
        end(STATUS_COMMITTED);
    }

    @Override
    public void afterCompletion(int outcome) {
        suspend();
        end(outcome);
    }

    /** It evicts after a rollback too: the write may have been an inner transaction's, or another store's. */
    private synchronized void end(int outcome) {
        if (status == null) {
            status = outcome;
            evictions.forEach(Transaction::attempt);
            changes.values().forEach(this::settle);
        }
    }

    private void settle(Change change) {
        attempt(status == STATUS_COMMITTED ? change.commit : change.doubt);
    }

    /** One that fails mustn't keep the others from running. */
    private static void attempt(Runnable step) {
        try {
            step.run();
        } catch (RuntimeException error) {
            System.getLogger("cacheguard").log(WARNING, "Could not update a cache after a transaction", error);
        }
    }
}
