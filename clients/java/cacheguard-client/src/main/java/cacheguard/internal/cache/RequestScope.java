package cacheguard.internal.cache;

import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BooleanSupplier;

/** The part of a unit of work that lasts as long as a request or a task. It belongs to the thread that opened it. */
public final class RequestScope implements AutoCloseable {
    private static final ThreadLocal<RequestScope> CURRENT = new ThreadLocal<>();
    /** A task may run for hours. */
    private static final int MOST_KEYS = 10_000;
    /** An {@code AGE} that is measured from an invalidation's reply would reach back over it by a round trip. */
    private static final long ROUND_TRIP_NANOS = 2_000_000;

    /** For each key that it has missed, the stamp for a {@code set}. Empty after its own delete. */
    final Map<Place, Optional<byte[]>> stamps = new ConcurrentHashMap<>();

    final Map<Place, Load<?>> leases = new ConcurrentHashMap<>();
    /** The keys that it has written without a condition, and so may hold as locks. */
    final Set<Place> written = ConcurrentHashMap.newKeySet();

    private final Map<Place, Long> invalidatedNanos = new ConcurrentHashMap<>();
    private final long startedNanos = System.nanoTime();
    private final RequestScope outer = CURRENT.get();
    private final BooleanSupplier holdsConnection;
    private volatile boolean hasEnded;

    public RequestScope(BooleanSupplier holdsConnection) {
        this.holdsConnection = holdsConnection;
        CURRENT.set(this);
    }

    /** Null outside one. A loader on another thread is part of its caller's. */
    static RequestScope current() {
        RequestScope scope = CURRENT.get();
        scope = scope == null && Load.running() != null ? Load.running().scope : scope;
        return scope == null || scope.hasEnded ? null : scope;
    }

    /** The first one counts, since the row may have been read after it. */
    boolean noteMiss(Place place, byte[] stamp) {
        return stamp != null && stamps.size() < MOST_KEYS && stamps.putIfAbsent(place, Optional.of(stamp)) == null;
    }

    void forgetMiss(Place place, boolean isWritten) {
        stamps.remove(place);
        if (isWritten && written.size() < MOST_KEYS) {
            written.add(place);
        }
        Optional.ofNullable(leases.remove(place)).ifPresent(Load::handOver);
    }

    void noteDelete(Place place) {
        forgetMiss(place, false);
        noteInvalidation(place);
        if (stamps.size() < MOST_KEYS) {
            stamps.put(place, Optional.empty());
        }
    }

    Patience patience(Place place) {
        return leases.containsKey(place)
                ? Patience.NEVER_WAITING
                : holdsConnection.getAsBoolean() ? Patience.HOLDING_A_CONNECTION : Patience.PATIENT;
    }

    long readsSinceNanos(Place place) {
        return invalidatedNanos.getOrDefault(place, startedNanos);
    }

    void noteInvalidation(Place place) {
        if (invalidatedNanos.size() < MOST_KEYS) {
            invalidatedNanos.put(place, System.nanoTime() + ROUND_TRIP_NANOS);
        }
    }

    /** A key that was missed and never set is one for which nobody should wait. */
    @Override
    public void close() {
        hasEnded = true;
        CURRENT.set(outer);
        leases.forEach((place, load) -> {
            place.client().shapes.note(place.key(), false);
            load.pass();
        });
    }
}
