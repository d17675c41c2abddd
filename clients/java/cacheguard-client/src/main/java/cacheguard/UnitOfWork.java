package cacheguard;

import cacheguard.internal.cache.Unit;

/**
 * Tells the caches where a database transaction begins and ends. It belongs to the thread that began it.
 *
 * <pre>{@code
 * UnitOfWork.transaction(unit -> database.inTransaction(() -> rename(42, "kettle")));
 * }</pre>
 */
public interface UnitOfWork {
    /**
     * Begins the database's transaction, and commits it or throws.
     *
     * @param <T> its result
     * @param <E> what it may throw
     */
    @FunctionalInterface
    interface Work<T, E extends Exception> {
        /** Runs it. */
        T run(UnitOfWork unit) throws E;
    }

    /** The transaction has committed unless {@code work} throws. Inside another it stands for a savepoint. */
    static <T, E extends Exception> T transaction(Work<T, E> work) throws E {
        return Unit.run(unit -> work.run(unit::wrote), true);
    }

    /** As {@link #transaction}, for one that doesn't write. What it loads is stored at once. */
    static <T, E extends Exception> T readOnly(Work<T, E> work) throws E {
        return Unit.run(unit -> work.run(unit::wrote), false);
    }

    /** Says that it has written to the database. An invalidation or a put says so by itself. */
    void wrote();
}
