package cacheguard.internal.cache;

import cacheguard.Delivery;
import cacheguard.Invalidation;
import cacheguard.OnOutage;
import cacheguard.OutageException;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.Invalidator;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Futures;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** The part of a unit of work that lasts as long as a database transaction. */
public final class Unit {
    /** A loader on another thread is part of its caller's. */
    static final Ambient<Unit> OF_LOAD = new Ambient<>();

    private static final ThreadLocal<Unit> CURRENT = new ThreadLocal<>();
    private static final Duration REUSE = Duration.ofSeconds(1);

    private final long startedNanos = System.nanoTime();
    private final Map<Place, KeyChange> changes = new LinkedHashMap<>();
    private final List<Broad> broad = new ArrayList<>();

    /** Whatever their client, since two may reach one server. */
    private final Set<String> changedKeys = new HashSet<>();

    private final Set<Place> leased = new HashSet<>();
    private final List<Held> held = new ArrayList<>();
    private final Map<Place, OwnRow> rows = new HashMap<>();
    /** The keys whose loaded rows others may have seen before the commit. */
    private final Set<Place> published = new HashSet<>();

    private Unit suspended;
    private boolean mayHaveCommitted;
    private volatile boolean mayWrite;
    private volatile boolean hasEnded;
    /** Its own block, and those of its savepoints. */
    private int openBlocks;

    private int writes;
    private int doubts;

    /** What it has loaded, and may reuse. */
    private record OwnRow(Reply row, long untilNanos) {}

    /** {@code place} is null if the application's own cache would store it only at the commit too. */
    private record Held(
            Place place, byte[] token, int doubts, Runnable pass, Function<Boolean, CompletableFuture<?>> release) {}

    /** The invalidation of a tag or a pattern. It may bear on any key with that prefix. */
    private record Broad(
            String prefix,
            Timing timing,
            Set<String> writtenSince,
            Function<Set<String>, CompletableFuture<?>> again) {}

    /** A load that overlaps a rise of either may have read what is no longer so. */
    record Progress(int writes, int doubts) {}

    /** What {@link #run} encloses. */
    public interface Block<T, E extends Exception> {
        T run(Unit unit) throws E;
    }

    /** For an integration, which must {@link #finish} it. */
    public static Unit begin(boolean writing) {
        Unit unit = new Unit();
        unit.enter(writing);
        return unit;
    }

    public CompletableFuture<Void> finish(boolean commits) {
        return leave(true, commits, 0);
    }

    public static <T, E extends Exception> T run(Block<T, E> work, boolean writing) throws E {
        Unit outer = current();
        Unit unit = outer != null ? outer : new Unit();
        unit.enter(writing);
        int savepoint = unit.savepoint();
        T result;
        CURRENT.set(unit);
        try {
            result = work.run(unit);
        } catch (Throwable error) {
            // The work's own error says more.
            unit.leave(outer == null, false, savepoint)
                    .exceptionally(failure -> null)
                    .join();
            throw error;
        } finally {
            CURRENT.set(outer);
        }
        Futures.join(unit.leave(outer == null, true, savepoint));
        return result;
    }

    /** Invalidates at once, or as part of this thread's transaction. */
    public static CompletableFuture<Delivery> invalidate(
            Client client, Collection<String> keys, Invalidation options, OnOutage onOutage) {
        Unit unit = current();
        RequestScope scope = RequestScope.current();
        return unit == null
                ? client.invalidator
                        .declare(keys, options)
                        .whenComplete((delivery, error) ->
                                noteInvalidations(scope, keys.stream().map(key -> new Place(client, key))))
                : Invalidator.slowest(keys.stream()
                        .map(key -> unit.change(new Place(client, key), Timing.NOW, options, onOutage, null))
                        .toList());
    }

    private static void noteInvalidations(RequestScope scope, Stream<Place> places) {
        if (scope != null) {
            places.forEach(scope::noteInvalidation);
        }
    }

    /** For a tag or a prefix. In a transaction it is sent again at the end. */
    public static CompletableFuture<Delivery> invalidateBroadly(Supplier<CompletableFuture<Delivery>> invalidation) {
        CompletableFuture<Delivery> sent = invalidation.get();
        Optional.ofNullable(current())
                .ifPresent(unit -> unit.repeatAtEnd("", Timing.NOW, spared -> invalidation.get()));
        return sent;
    }

    private synchronized void enter(boolean writing) {
        mayWrite |= writing;
        openBlocks++;
    }

    /** A loader on another thread may still be in a transaction of its own, and end it once more. */
    private synchronized CompletableFuture<Void> leave(boolean isOutermost, boolean commits, int savepoint) {
        hasEnded = --openBlocks == 0;
        if (!commits || isOutermost && !hasEnded) {
            rolledBackTo(savepoint);
        }
        return isOutermost || hasEnded
                ? end(commits && hasEnded || mayHaveCommitted)
                : CompletableFuture.completedFuture(null);
    }

    /** That of {@link #run} on this very thread, or null. */
    public static Unit declared() {
        return CURRENT.get();
    }

    public boolean hasEnded() {
        return hasEnded;
    }

    /** Null outside one. */
    public static Unit current() {
        Unit unit = CURRENT.get();
        unit = unit == null ? OF_LOAD.get() : unit;
        return unit == null || unit.hasEnded ? null : unit;
    }

    public synchronized void wrote() {
        noteWrite();
        // Nobody knows which row, so it may be one that is held.
        doubts++;
        changes.values().forEach(change -> change.dropWriteAfter(KeyChange.LOADED - 1));
    }

    synchronized void noteWrite() {
        mayWrite = true;
        writes++;
        rows.clear();
    }

    /** Names this moment. 0 is the unit's beginning. */
    public synchronized int savepoint() {
        return writes;
    }

    /** Its invalidations stand. */
    public synchronized void rolledBackTo(int savepoint) {
        doubts++;
        rows.clear();
        changes.values().forEach(change -> change.dropWriteAfter(savepoint));
    }

    /** Its commit has failed in a way that leaves the outcome open. */
    public synchronized void mayHaveCommitted() {
        mayHaveCommitted = true;
    }

    /** For when another transaction takes its place, which may need the same keys. */
    public synchronized void releaseWaiters() {
        held.forEach(row -> row.pass.run());
    }

    long startedNanos() {
        return startedNanos;
    }

    public boolean mayWrite() {
        return mayWrite;
    }

    /** Whether a hit is right for it, whatever the key. */
    public synchronized boolean seesTheCache() {
        return writes == 0 && rows.isEmpty();
    }

    /** Null if Redis is to be asked. After its own change others may have cached the row as it was, so it loads. */
    synchronized Reply answer(Client client, String key, boolean mayReuse) {
        Place place = new Place(client, key);
        OwnRow own = mayReuse ? rows.get(place) : null;
        if (own != null && own.untilNanos - System.nanoTime() > 0) {
            return own.row;
        }
        Reply put = mayReuse && changes.containsKey(place) ? changes.get(place).ownRow() : null;
        return put == null && hasChanged(key) ? Reply.NO_LEASE : put;
    }

    public synchronized boolean hasChanged(String key) {
        return changedKeys.contains(key) || broad.stream().anyMatch(it -> key.startsWith(it.prefix));
    }

    /** Once it has written, it may hold a row lock that the loader needs. */
    synchronized Patience patience(Client client, String key) {
        boolean isOwn = leased.contains(new Place(client, key));
        return writes > 0 || isOwn ? Patience.NEVER_WAITING : Patience.HOLDING_A_CONNECTION;
    }

    synchronized Progress beginLoad(Client client, String key) {
        leased.add(new Place(client, key));
        return new Progress(writes, doubts);
    }

    /** For {@code PARENT}, or its next load could wait for a permit that it holds itself. */
    synchronized byte[] heldToken() {
        return held.isEmpty() ? null : held.get(held.size() - 1).token;
    }

    /** A null {@code ttl} is none. */
    synchronized void reuse(Client client, String key, Reply row, Duration ttl, Progress atStart) {
        if (atStart.equals(new Progress(writes, doubts))) {
            Duration time = ttl == null || ttl.compareTo(REUSE) > 0 ? REUSE : ttl;
            rows.put(new Place(client, key), new OwnRow(row, System.nanoTime() + time.toNanos()));
        }
    }

    /** {@code release} is told whether the row was committed. */
    synchronized void hold(
            Place place,
            byte[] token,
            Progress atStart,
            Runnable pass,
            Function<Boolean, CompletableFuture<?>> release) {
        if (hasEnded || atStart.doubts != doubts) {
            release.apply(atStart.doubts == doubts);
        } else {
            held.add(new Held(place, token, doubts, pass, release));
        }
    }

    /** For a row that it has loaded without a lease, since it is changing the key. */
    synchronized void holdInItsChange(Place place, Put row, Progress atStart) {
        if (atStart.equals(new Progress(writes, doubts)) && changes.containsKey(place)) {
            changes.get(place).storeLoaded(row);
        }
    }

    /** Stores what it holds for the key now, for a command that needs it to be there. */
    synchronized CompletableFuture<?> publish(Place place) {
        rows.remove(place);
        if (changes.containsKey(place)) {
            return changes.get(place).publish();
        }
        for (int at = leased.contains(place) ? held.size() - 1 : -1; at >= 0; at--) {
            if (place.equals(held.get(at).place) && held.get(at).doubts == doubts) {
                published.add(place);
                return held.remove(at).release.apply(true);
            }
        }
        return CompletableFuture.completedFuture(null);
    }

    /** {@code put} is what to store at the commit, or null. */
    public synchronized CompletableFuture<Delivery> change(
            Place place, Timing timing, Invalidation options, OnOutage onOutage, Put put) {
        noteWrite();
        changedKeys.add(place.key());
        noteValue(place.key(), put != null);
        if (timing.isAtOnce()) {
            Optional.ofNullable(RequestScope.current()).ifPresent(it -> it.expectPlainSet(place));
        }
        KeyChange change = changes.computeIfAbsent(place, it -> new KeyChange(place.client(), place.key()));
        change.note(timing, options, put, writes);
        return change.open(timing, options).handle((opened, error) -> {
            if (error != null && !(onOutage == OnOutage.LOAD && Futures.cause(error) instanceof OutageException)) {
                change.dropWriteAfter(0);
                throw Futures.rethrow(error);
            }
            return error == null ? Delivery.SENT : Delivery.QUEUED;
        });
    }

    /** For a write that follows the commit. It ends the key's change at once. Null if there is none. */
    public synchronized CompletableFuture<Delivery> settle(Place place, Invalidation options, Put put) {
        noteValue(place.key(), put != null);
        KeyChange change = changes.remove(place);
        if (change == null) {
            return null;
        }
        change.note(Timing.SETTLED, options, put, writes);
        RequestScope scope = RequestScope.current();
        return change.close(true).whenComplete((delivery, error) -> noteInvalidations(scope, Stream.of(place)));
    }

    /** Takes back the announcements of these keys, since their own writer's invalidation would refuse a put. */
    public synchronized void withdraw(Predicate<String> isWritten) {
        changes.entrySet().removeIf(each -> {
            boolean goes = each.getValue().isOnlyAnnounced()
                    && isWritten.test(each.getKey().key());
            if (goes) {
                each.getValue().close(false);
            }
            return goes;
        });
    }

    private void noteValue(String key, boolean hasOne) {
        for (Broad each : broad) {
            if (hasOne && key.startsWith(each.prefix)) {
                each.writtenSince.add(key);
            } else {
                each.writtenSince.remove(key);
            }
        }
    }

    /** A writer may delete a key only if it finds it, so what was held back mustn't appear after all. */
    synchronized void noteMiss(Place place) {
        Optional.ofNullable(changes.get(place)).ifPresent(KeyChange::noteMiss);
        if (leased.contains(place)) {
            List<Held> dropped =
                    held.stream().filter(it -> place.equals(it.place)).toList();
            held.removeAll(dropped);
            dropped.forEach(row -> row.release.apply(false));
        }
        Optional.ofNullable(suspended).ifPresent(it -> it.noteMiss(place));
    }

    /** If it is no {@code SET}, it has a condition or changes a value, and so is no fill. */
    synchronized void noteOverwrite(Place place, boolean isSet) {
        rows.remove(place);
        published.remove(place);
        broad.stream().filter(it -> it.timing != Timing.AT_COMMIT).forEach(it -> it.writtenSince.add(place.key()));
        Optional.ofNullable(changes.get(place)).ifPresent(change -> change.overwrite(isSet));
        Optional.ofNullable(suspended).ifPresent(it -> it.noteOverwrite(place, isSet));
    }

    /** What this one writes by hand, the unit whose place it has taken mustn't undo. */
    public synchronized void interrupts(Unit other) {
        suspended = other;
    }

    /** {@code again} is given the keys that the unit has written since. */
    public synchronized void repeatAtEnd(
            String prefix, Timing timing, Function<Set<String>, CompletableFuture<?>> again) {
        noteWrite();
        changes.forEach((place, change) -> {
            if (place.key().startsWith(prefix)) {
                change.dropWriteAfter(0);
                noteValue(place.key(), false);
                if (timing != Timing.AT_COMMIT) {
                    change.spoil();
                }
            }
        });
        broad.add(new Broad(prefix, timing, new HashSet<>(), again));
    }

    /** Sends the clears that were put off, in case this process dies. Not one that would refuse the unit's own puts. */
    public synchronized CompletableFuture<Void> beforeCommit() {
        return Futures.each(
                broad.stream()
                        .filter(it -> it.timing == Timing.AT_COMMIT && it.writtenSince.isEmpty())
                        .toList(),
                it -> it.again.apply(Set.of()));
    }

    /**
     * What it has invalidated once it invalidates after a rollback too, since a commit that throws may have happened.
     */
    private synchronized CompletableFuture<Void> end(boolean commits) {
        int atEnd = doubts;
        List<Held> loaded = new ArrayList<>(held);
        // Of two fills of a key the server takes the first, so the newest goes first.
        Collections.reverse(loaded);
        held.clear();
        List<Broad> repeats = broad.stream()
                .filter(it -> commits || it.timing != Timing.AT_COMMIT)
                .toList();
        RequestScope scope = RequestScope.current();
        List<Place> places = List.copyOf(changes.keySet());
        CompletableFuture<Void> closed = CompletableFuture.allOf(
                        Futures.each(List.copyOf(changes.values()), change -> change.close(commits)),
                        Futures.each(
                                commits ? List.<Place>of() : List.copyOf(published),
                                it -> it.client().invalidator.keys(List.of(it.key()), Invalidation.HARD)))
                .whenComplete((done, error) -> noteInvalidations(scope, places.stream()));
        CompletableFuture<Void> repeated =
                after(closed, () -> Futures.each(repeats, it -> it.again.apply(it.writtenSince)));
        // Last, so that the server refuses a row whose key or tag this unit has invalidated.
        return after(repeated, () -> Futures.each(loaded, row -> row.release.apply(row.doubts == atEnd)));
    }

    /** {@code next} runs even if {@code first} fails. The result fails if either does. */
    private static CompletableFuture<Void> after(
            CompletableFuture<Void> first, Supplier<CompletableFuture<Void>> next) {
        return CompletableFuture.allOf(first, first.exceptionally(error -> null).thenCompose(done -> next.get()));
    }
}
