package cacheguard.spring;

import cacheguard.internal.cache.Lookup;
import cacheguard.internal.cache.Load;
import static java.lang.System.Logger.Level.WARNING;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Predicate;

/**
 * What a transaction has done to the caches. Only it sees that until it commits. {@link ThreadTransactions} and
 * {@link ReactiveTransactions} tell it what Spring does.
 */
final class Transaction {
    private final boolean isReadOnly;
    private final Map<Place, Change> changes = new LinkedHashMap<>();
    private final Set<CacheguardCache> cleared = new HashSet<>();
    private final List<Runnable> evictions = new ArrayList<>();
    /** Oldest first, some of them no longer held. */
    private final Deque<Load<Object>> loads = new ArrayDeque<>();

    private boolean distrustsEverything;
    private boolean hasEnded;
    private boolean hasCommitted;

    private record Place(CacheguardCache cache, String key) {}

    Transaction(boolean isReadOnly) {
        this.isReadOnly = isReadOnly;
    }

    /**
     * Null if Redis is to be asked, at once or as the result. A miss from here takes no lease, and its row is not
     * stored.
     */
    CompletableFuture<Lookup<Object>> seen(CacheguardCache cache, String key) {
        Place place = new Place(cache, key);
        Change change;
        synchronized (this) {
            if (hasEnded || !hasTouched(place)) {
                return null;
            }
            change = changes.get(place);
        }
        if (change == null) {
            return CompletableFuture.completedFuture(Lookup.miss());
        }
        return change.seen().thenApply(lookup -> {
            if (lookup == null) {
                forget(place, change);
            }
            return lookup;
        });
    }

    private boolean hasTouched(Place place) {
        return changes.containsKey(place) || distrustsEverything || cleared.contains(place.cache);
    }

    private synchronized void forget(Place place, Change change) {
        changes.remove(place, change);
        change.doubted();
    }

    /** A load whose permit its next ones can share, or it would wait for those that it holds itself. Null for none. */
    synchronized Load<Object> heldLoad() {
        while (!loads.isEmpty() && !loads.peek().isHeld()) {
            loads.remove();
        }
        return loads.peek();
    }

    /** An asynchronous method can finish after its transaction has. */
    synchronized void write(CacheguardCache cache, Change change) {
        if (hasEnded) {
            settle(change);
        } else {
            Optional.ofNullable(changes.put(new Place(cache, change.key()), change))
                    .ifPresent(Change::doubted);
        }
    }

    /** A transaction that writes may have read its own rows, which mustn't be cached before they are committed. */
    synchronized void fill(CacheguardCache cache, Change.Fill fill) {
        // A write that was made during the load outranks it.
        if (hasTouched(new Place(cache, fill.key()))) {
            fill.doubted();
            return;
        }
        fill.load().releaseWaitersAfter(cache.options().transactionGrace());
        loads.add(fill.load());
        write(cache, fill);
    }

    boolean isReadOnly() {
        return isReadOnly;
    }

    synchronized void clear(CacheguardCache cache, Runnable clearing) {
        doubt(place -> place.cache == cache);
        cleared.add(cache);
        atCommit(clearing);
    }

    /** For a tag, of which nobody here knows which keys have it. */
    synchronized void evictAnything(Runnable eviction) {
        doubtAll();
        distrustsEverything = true;
        atCommit(eviction);
    }

    synchronized void atCommit(Runnable eviction) {
        if (hasEnded) {
            eviction.run();
        } else {
            evictions.add(eviction);
        }
    }

    synchronized void doubtAll() {
        doubt(place -> true);
    }

    private void doubt(Predicate<Place> which) {
        changes.replaceAll((place, change) -> which.test(place) ? change.doubted() : change);
        changes.values().removeIf(Objects::isNull);
    }

    /** The transaction that takes its place may need the same keys. */
    synchronized void suspend() {
        loads.forEach(load -> load.releaseWaitersAfter(Duration.ZERO));
    }

    /** The result never fails. */
    synchronized CompletableFuture<Void> prepare() {
        // Its own clear, or eviction by tag, would void the lease of a put that it made afterwards.
        return CompletableFuture.allOf(changes.entrySet().stream()
                .filter(entry -> !distrustsEverything && !cleared.contains(entry.getKey().cache))
                .map(entry -> entry.getValue().prepare())
                .toArray(CompletableFuture<?>[]::new));
    }

    synchronized boolean hasWorkLeft() {
        return !hasEnded && !(changes.isEmpty() && evictions.isEmpty());
    }

    /** It evicts after a rollback too: the write may have been an inner transaction's, or another store's. */
    synchronized void end(boolean commits) {
        if (!hasEnded) {
            hasEnded = true;
            hasCommitted = commits;
            evictions.forEach(Transaction::attempt);
            changes.values().forEach(this::settle);
        }
    }

    private void settle(Change change) {
        Optional.ofNullable(hasCommitted ? change : change.doubted()).ifPresent(it -> attempt(it::commit));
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
