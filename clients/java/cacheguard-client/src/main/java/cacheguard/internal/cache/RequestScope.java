package cacheguard.internal.cache;

import cacheguard.internal.client.Client;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;

/** The part of a unit of work that lasts as long as a request or a task. It belongs to the thread that opened it. */
public final class RequestScope implements AutoCloseable {
    /** A loader on another thread is part of its caller's. */
    static final Ambient<RequestScope> OF_LOAD = new Ambient<>();

    private static final ThreadLocal<RequestScope> CURRENT = new ThreadLocal<>();
    /** A task may run for hours. */
    private static final int MOST_KEYS = 10_000;

    private static final int MOST_PREFIXES = 100;
    private static final long LONGEST_JOB_NANOS = 10_000_000_000L;
    /** An {@code AGE} that is measured from an invalidation's reply would reach back over it by a round trip. */
    private static final long ROUND_TRIP_NANOS = 2_000_000;

    /** For each key that it has missed, the stamp for a {@code set}. Empty after its own delete. */
    final Map<Place, Optional<byte[]>> stamps = new ConcurrentHashMap<>();

    final Map<Place, LeaseOfMiss> leases = new ConcurrentHashMap<>();
    /** The keys that it has written without a condition, and so may hold as locks. */
    final Set<Place> written = ConcurrentHashMap.newKeySet();

    /** The keys that it has found missing without a stamp, as by {@code EXISTS}. */
    final Set<Place> absent = ConcurrentHashMap.newKeySet();

    /** It then waits no more by hand, since another request may be waiting for its leases. */
    volatile boolean hasWaitedInVain;

    private final Map<Place, Long> invalidatedNanos = new ConcurrentHashMap<>();
    private final Map<Place, Long> clearedNanos = new ConcurrentHashMap<>();
    private final long startedNanos = System.nanoTime();
    private final RequestScope outer = CURRENT.get();
    private final BooleanSupplier holdsConnection;
    private final boolean mayLoop;
    private volatile long jobBeganNanos = startedNanos;
    private volatile Map<Place, Optional<byte[]>> olderStamps = Map.of();
    private volatile boolean hasEnded;

    /** The lease that a hand-written {@code get} has taken. */
    interface LeaseOfMiss {
        /** Once a plain write has taken the place of its fill. */
        void handOver();

        /** Once a write after the miss has voided it. It only tells the limits that the query has worked. */
        void endAsFilled();

        /** Ends it without a row. Each waiter runs the query itself. */
        CompletableFuture<Void> pass();
    }

    /** A task that {@code mayLoop} over many jobs gives its rows no age, and soon forgets its misses. */
    public RequestScope(BooleanSupplier holdsConnection, boolean mayLoop) {
        this.mayLoop = mayLoop;
        this.holdsConnection = holdsConnection;
        CURRENT.set(this);
    }

    /** Null outside one. */
    public static RequestScope current() {
        RequestScope scope = CURRENT.get();
        scope = scope == null ? OF_LOAD.get() : scope;
        if (scope == null || scope.hasEnded) {
            return null;
        }
        if (scope.mayLoop && System.nanoTime() - scope.jobBeganNanos > LONGEST_JOB_NANOS) {
            scope.jobBeganNanos = System.nanoTime();
            scope.hasWaitedInVain = false;
            scope.forgetOldKeys();
        }
        return scope;
    }

    /** The first one counts, since the row may have been read after it. */
    boolean noteMiss(Place place, byte[] stamp) {
        return stamp != null && stamps.size() < MOST_KEYS && stamps.putIfAbsent(place, Optional.of(stamp)) == null;
    }

    void noteAbsence(Place place) {
        if (absent.size() < MOST_KEYS) {
            absent.add(place);
        }
    }

    void forgetMiss(Place place, boolean isWritten) {
        stamps.remove(place);
        if (isWritten && written.size() < MOST_KEYS) {
            written.add(place);
        }
        Optional.ofNullable(leases.remove(place)).ifPresent(LeaseOfMiss::handOver);
    }

    void noteFill(Place place) {
        Optional.ofNullable(leases.remove(place)).ifPresent(LeaseOfMiss::endAsFilled);
    }

    void noteDelete(Place place) {
        noteInvalidation(place);
        expectPlainSet(place);
    }

    void expectPlainSet(Place place) {
        forgetMiss(place, false);
        if (stamps.size() < MOST_KEYS) {
            stamps.put(place, Optional.empty());
        }
    }

    /** Its own delete may have come since, which would make the next {@code set} suspect. */
    public void forgetMisses(Predicate<String> mayBeDeleted) {
        stamps.keySet().stream().filter(place -> mayBeDeleted.test(place.key())).forEach(this::forgetStamp);
    }

    private void forgetStamp(Place place) {
        if (stamps.getOrDefault(place, Optional.empty()).isPresent()) {
            forgetMiss(place, false);
        }
    }

    Patience patience(Place place) {
        return leases.containsKey(place)
                ? Patience.NEVER_WAITING
                : holdsConnection.getAsBoolean() ? Patience.HOLDING_A_CONNECTION : Patience.PATIENT;
    }

    long readsSinceNanos(Place place) {
        long since = mayLoop ? System.nanoTime() : invalidatedNanos.getOrDefault(place, startedNanos);
        for (Map.Entry<Place, Long> cleared : clearedNanos.entrySet()) {
            Place prefix = cleared.getKey();
            if (prefix.client() == place.client()
                    && place.key().startsWith(prefix.key())
                    && cleared.getValue() - since > 0) {
                since = cleared.getValue();
            }
        }
        return since;
    }

    void noteInvalidation(Place place) {
        forgetStamp(place);
        if (invalidatedNanos.size() < MOST_KEYS) {
            invalidatedNanos.put(place, System.nanoTime() + ROUND_TRIP_NANOS);
        }
    }

    public void noteInvalidation(Client client, String key) {
        noteInvalidation(new Place(client, key));
    }

    public void noteClear(Client client, String prefix) {
        forgetMisses(key -> key.startsWith(prefix));
        if (clearedNanos.size() < MOST_PREFIXES) {
            clearedNanos.put(new Place(client, prefix), System.nanoTime() + ROUND_TRIP_NANOS);
        }
    }

    @Override
    public void close() {
        hasEnded = true;
        CURRENT.set(outer);
        forgetKeys();
        stamps.clear();
    }

    /** A stamp outlasts one turn, since its query may be under way. */
    private void forgetOldKeys() {
        forgetKeys();
        olderStamps.forEach(stamps::remove);
        olderStamps = Map.copyOf(stamps);
    }

    /** A key that was missed and never set is one for which nobody should wait. */
    private void forgetKeys() {
        leases.forEach((place, load) -> {
            place.client().shapes.note(place.key(), false);
            load.pass();
        });
        leases.clear();
        absent.clear();
        written.clear();
    }
}
