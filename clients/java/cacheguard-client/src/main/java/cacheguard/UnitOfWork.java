package cacheguard;

import cacheguard.transport.Futures;
import cacheguard.transport.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * Tells the caches where a database transaction begins and ends. It belongs to the thread that began it.
 *
 * <pre>{@code
 * UnitOfWork.transaction(unit -> database.inTransaction(() -> rename(42, "kettle")));
 * }</pre>
 */
public final class UnitOfWork {
    private static final ThreadLocal<UnitOfWork> CURRENT = new ThreadLocal<>();
    private static final Duration REUSE = Duration.ofSeconds(1);

    private final long startedNanos = System.nanoTime();
    private final Map<Place, KeyChange> changes = new LinkedHashMap<>();
    /** The invalidations of tags and prefixes. Nobody here knows which keys they bear on. */
    private final List<Supplier<CompletableFuture<Delivery>>> broad = new ArrayList<>();

    /** Whatever their client, since two may reach one server. */
    private final Set<String> changedKeys = new HashSet<>();

    private final Set<Place> leased = new HashSet<>();
    private final List<Held> held = new ArrayList<>();
    private final Map<Place, Reply> puts = new HashMap<>();
    private final Map<Place, OwnRow> rows = new HashMap<>();
    private volatile boolean mayWrite;
    private volatile boolean hasEnded;
    /** Its own block, and those of its savepoints. */
    private int openBlocks;

    private int writes;
    private int doubts;

    private record Place(Cacheguard client, String key) {}

    /** What it has loaded, and may reuse. */
    private record OwnRow(Reply row, long untilNanos) {}

    private record Held(byte[] token, int doubts, Function<Boolean, CompletableFuture<?>> release) {}

    /** A load that overlaps a rise of either may have read what is no longer so. */
    record Progress(int writes, int doubts) {}

    /**
     * Begins the database's transaction, and commits it or throws.
     *
     * @param <T> its result
     * @param <E> what it may throw
     */
    @FunctionalInterface
    public interface Work<T, E extends Exception> {
        /** Runs it. */
        T run(UnitOfWork unit) throws E;
    }

    private UnitOfWork() {}

    /** The transaction has committed unless {@code work} throws. Inside another it stands for a savepoint. */
    public static <T, E extends Exception> T transaction(Work<T, E> work) throws E {
        return run(work, true);
    }

    /** As {@link #transaction}, for one that doesn't write. What it loads is stored at once. */
    public static <T, E extends Exception> T readOnly(Work<T, E> work) throws E {
        return run(work, false);
    }

    private static <T, E extends Exception> T run(Work<T, E> work, boolean writing) throws E {
        UnitOfWork outer = current();
        UnitOfWork unit = outer != null ? outer : new UnitOfWork();
        unit.enter(writing);
        T result;
        CURRENT.set(unit);
        try {
            result = work.run(unit);
        } catch (Throwable error) {
            // The work's own error says more.
            unit.leave(outer == null, false).exceptionally(failure -> null).join();
            throw error;
        } finally {
            CURRENT.set(outer);
        }
        Futures.join(unit.leave(outer == null, true));
        return result;
    }

    private synchronized void enter(boolean writing) {
        mayWrite |= writing;
        openBlocks++;
    }

    /** A loader on another thread may still be in a transaction of its own, and end it once more. */
    private synchronized CompletableFuture<Void> leave(boolean isOutermost, boolean commits) {
        hasEnded = --openBlocks == 0;
        if (!commits || isOutermost && !hasEnded) {
            rolledBack();
        }
        return isOutermost || hasEnded ? end() : CompletableFuture.completedFuture(null);
    }

    /** Null outside one. A loader on another thread is part of its caller's. */
    static UnitOfWork current() {
        UnitOfWork unit = CURRENT.get();
        Load<?> load = unit == null ? Load.running() : null;
        unit = load == null ? unit : load.unit();
        return unit == null || unit.hasEnded ? null : unit;
    }

    /** Says that it has written to the database. An invalidation or a put says so by itself. */
    public synchronized void wrote() {
        noteWrite();
        // Nobody knows which row, so it may be one that is held.
        doubts++;
    }

    synchronized void noteWrite() {
        mayWrite = true;
        writes++;
        rows.clear();
    }

    /** To a savepoint, or all the way. Its invalidations stand. */
    private synchronized void rolledBack() {
        doubts++;
        forgetRows();
    }

    private void forgetRows() {
        puts.clear();
        rows.clear();
        changes.values().forEach(KeyChange::dropWrite);
    }

    long startedNanos() {
        return startedNanos;
    }

    boolean mayWrite() {
        return mayWrite;
    }

    /** Whether a hit is right for it, whatever the key. */
    synchronized boolean seesTheCache() {
        return writes == 0 && rows.isEmpty();
    }

    /** Null if Redis is to be asked. After its own change others may have cached the row as it was, so it loads. */
    synchronized Reply answer(Cacheguard client, String key, boolean mayReuse) {
        Place place = new Place(client, key);
        OwnRow own = mayReuse ? rows.get(place) : null;
        if (own != null && own.untilNanos - System.nanoTime() > 0) {
            return own.row;
        }
        if (mayReuse && puts.containsKey(place)) {
            return puts.get(place);
        }
        return broad.isEmpty() && !changedKeys.contains(key) ? null : Reply.NO_LEASE;
    }

    /** Once it has written, it may hold a row lock that the loader needs. */
    synchronized Patience patience(Cacheguard client, String key) {
        boolean isOwn = leased.contains(new Place(client, key));
        return writes > 0 || isOwn ? Patience.NEVER_WAITING : Patience.HOLDING_A_CONNECTION;
    }

    synchronized Progress beginLoad(Cacheguard client, String key) {
        leased.add(new Place(client, key));
        return new Progress(writes, doubts);
    }

    /** For {@code PARENT}, or its next load could wait for a permit that it holds itself. */
    synchronized byte[] heldToken() {
        return held.isEmpty() ? null : held.get(held.size() - 1).token;
    }

    /** A null {@code ttl} is none. */
    synchronized void reuse(Cacheguard client, String key, Reply row, Duration ttl, Progress atStart) {
        if (atStart.equals(new Progress(writes, doubts))) {
            Duration time = ttl == null || ttl.compareTo(REUSE) > 0 ? REUSE : ttl;
            rows.put(new Place(client, key), new OwnRow(row, System.nanoTime() + time.toNanos()));
        }
    }

    /** {@code release} is told whether the row was committed. */
    synchronized void hold(byte[] token, Progress atStart, Function<Boolean, CompletableFuture<?>> release) {
        if (hasEnded || atStart.doubts != doubts) {
            release.apply(atStart.doubts == doubts);
        } else {
            held.add(new Held(token, doubts, release));
        }
    }

    /** For a put, {@code write} is what to store at the commit. Otherwise it and {@code row} are null. */
    synchronized CompletableFuture<Delivery> change(
            Cacheguard client, String key, Invalidation options, OnOutage onOutage, Request write, Reply row) {
        noteWrite();
        Place place = new Place(client, key);
        changedKeys.add(key);
        puts.compute(place, (it, before) -> row);
        return changes.computeIfAbsent(place, it -> new KeyChange(client, key))
                .open(options, write)
                .handle((opened, error) -> {
                    if (error != null
                            && !(onOutage == OnOutage.LOAD && Futures.cause(error) instanceof OutageException)) {
                        forget(place);
                        throw Futures.rethrow(error);
                    }
                    return error == null ? Delivery.SENT : Delivery.QUEUED;
                });
    }

    private synchronized void forget(Place place) {
        puts.remove(place);
        changes.get(place).dropWrite();
    }

    synchronized void repeatAtEnd(Supplier<CompletableFuture<Delivery>> invalidation) {
        noteWrite();
        forgetRows();
        broad.add(invalidation);
    }

    /** It invalidates after a rollback too, since a commit that throws may have happened. */
    private synchronized CompletableFuture<Void> end() {
        int atEnd = doubts;
        List<Held> loaded = new ArrayList<>(held);
        // Of two fills of a key the server takes the first, so the newest goes first.
        Collections.reverse(loaded);
        held.clear();
        List<Supplier<CompletableFuture<Delivery>>> repeats = List.copyOf(broad);
        CompletableFuture<Void> closed = each(List.copyOf(changes.values()), KeyChange::close);
        CompletableFuture<Void> repeated = after(closed, () -> each(repeats, Supplier::get));
        // Last, so that the server refuses a row whose key or tag this unit has invalidated.
        return after(repeated, () -> each(loaded, row -> row.release.apply(row.doubts == atEnd)));
    }

    private static <T> CompletableFuture<Void> each(List<T> all, Function<T, CompletableFuture<?>> step) {
        return CompletableFuture.allOf(all.stream().map(step).toArray(CompletableFuture<?>[]::new));
    }

    /** {@code next} runs even if {@code first} fails. The result fails if either does. */
    private static CompletableFuture<Void> after(
            CompletableFuture<Void> first, Supplier<CompletableFuture<Void>> next) {
        return CompletableFuture.allOf(first, first.exceptionally(error -> null).thenCompose(done -> next.get()));
    }
}
