package cacheguard.spring.internal.work;

import cacheguard.internal.cache.Unit;
import cacheguard.internal.transport.Log;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** One of Spring's transactions. {@link ThreadTransactions} and {@link ReactiveTransactions} tell it how it ends. */
public final class Transaction {
    public final Unit unit;

    private final List<Runnable> deferred = new ArrayList<>();
    private final List<Consumer<Boolean>> atEnd = new ArrayList<>();
    private final Map<Object, Integer> savepoints = new IdentityHashMap<>();
    private final Map<Object, Runnable> repeats = new LinkedHashMap<>();
    private boolean isEnding;

    Transaction(boolean isReadOnly) {
        unit = Unit.begin(!isReadOnly);
    }

    public void noteSavepoint(Object savepoint) {
        savepoints.put(savepoint, unit.savepoint());
    }

    public void rolledBackTo(Object savepoint) {
        unit.rolledBackTo(savepoints.getOrDefault(savepoint, 0));
    }

    /** For a write that the application's cache makes only after the commit. It is still part of the unit then. */
    public void defer(Runnable write) {
        deferred.add(write);
    }

    /** {@code step} is told whether it has committed. Only a transaction of a thread's runs these. */
    public void atEnd(Consumer<Boolean> step) {
        atEnd.add(step);
    }

    /** As {@link #atEnd}, once for each {@code name}. */
    public void repeatAtEnd(Object name, Runnable step) {
        repeats.put(name, step);
    }

    public void callOff(Object name) {
        repeats.remove(name);
    }

    /** It throws what a deferred write throws, as Spring would. */
    void endOnItsThread(boolean commits) {
        if (isEnding) {
            return;
        }
        isEnding = true;
        try {
            if (commits) {
                List.copyOf(deferred).forEach(Runnable::run);
            }
        } finally {
            end(commits).join();
            repeats.values().forEach(step -> attempt(outcome -> step.run(), commits));
            atEnd.forEach(step -> attempt(step, commits));
        }
    }

    /** The result never fails. */
    CompletableFuture<Void> end(boolean commits) {
        return unit.hasEnded() ? CompletableFuture.completedFuture(null) : Waits.brieflyFor(unit.finish(commits));
    }

    /** One that fails mustn't keep the others from running. */
    private static void attempt(Consumer<Boolean> step, boolean commits) {
        try {
            step.accept(commits);
        } catch (RuntimeException error) {
            Log.warn("Could not update a cache after a transaction", error);
        }
    }
}
