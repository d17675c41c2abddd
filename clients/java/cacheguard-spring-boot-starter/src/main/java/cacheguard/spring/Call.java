package cacheguard.spring;

import static java.lang.System.Logger.Level.WARNING;

import cacheguard.ErrorKind;
import cacheguard.Load;
import cacheguard.Lookup;
import cacheguard.UnavailableException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.function.Supplier;

/** One call of a cached method. Spring tells a cache nothing of an exception or a veto, so this ends its loads. */
final class Call {
    private static final ThreadLocal<Call> RUNNING = new ThreadLocal<>();

    private final Call outer = RUNNING.get();
    private final Transaction transaction = Transaction.current();
    private final List<Load<Object>> loads = new ArrayList<>(1);
    private final Set<String> tags = new HashSet<>(0);
    /** Completes when the caller wants the result, which for a {@code Mono} is when it subscribes, if it ever does. */
    private final CompletableFuture<Void> wanted = new CompletableFuture<>();

    private final List<Future<?>> lookups = new CopyOnWriteArrayList<>();
    private final boolean mayBlock;
    private Lookup<Object> old;
    private boolean hasRun;
    private boolean hasEnded;

    Call(boolean mayBlock) {
        this.mayBlock = mayBlock;
    }

    static Call running() {
        return RUNNING.get();
    }

    Transaction transaction() {
        return transaction;
    }

    synchronized boolean hasRun() {
        return hasRun;
    }

    boolean mayBlock() {
        return mayBlock;
    }

    CompletableFuture<Void> wanted() {
        return wanted;
    }

    synchronized void addTags(Collection<String> more) {
        tags.addAll(more);
    }

    synchronized List<String> tags() {
        return List.copyOf(tags);
    }

    /** Whether this call, or one that it is part of, is loading the key, as when two layers cache one result. */
    synchronized boolean isLoading(String key) {
        return loads.stream().anyMatch(load -> load.key().equals(key)) || outer != null && outer.isLoading(key);
    }

    synchronized void await(Future<?> lookup) {
        lookups.add(lookup);
        if (hasEnded) {
            lookup.cancel(false);
        }
    }

    synchronized void take(Lookup<Object> lookup) {
        if (hasEnded) {
            lookup.load().cancel();
            return;
        }
        loads.add(lookup.load());
        old = lookup.hasValue() ? lookup : old;
    }

    /** Whether the load was still this call's. The caller then ends it. */
    synchronized boolean handOver(Load<Object> load) {
        return loads.remove(load);
    }

    private synchronized Load<Object> newestLoad() {
        return loads.isEmpty() ? outer == null ? null : outer.newestLoad() : loads.get(loads.size() - 1);
    }

    /** Reads that are made within this share its permit. */
    <T> T asParent(Supplier<T> reads) {
        Load<Object> parent = newestLoad();
        return parent == null ? reads.get() : parent.within(reads);
    }

    <T> T run(Supplier<T> method) {
        synchronized (this) {
            hasRun = true;
        }
        Call before = RUNNING.get();
        RUNNING.set(this);
        try {
            return asParent(method);
        } finally {
            RUNNING.set(before);
        }
    }

    /** What to serve if the method, which was only reloading it, fails so. Null if the error is for the caller. */
    synchronized Lookup<Object> oldValueDespite(Throwable error) {
        if (old == null
                || !(error instanceof UnavailableException) && DatabaseErrors.kindOf(error) != ErrorKind.FAILURE) {
            return null;
        }
        System.getLogger("cacheguard").log(WARNING, "A refresh failed, so the old value is served", error);
        return old;
    }

    /** {@code error} is null if the call has returned. */
    void end(Throwable error) {
        List<Load<Object>> left;
        boolean hadRun;
        synchronized (this) {
            hasEnded = true;
            hadRun = hasRun;
            left = List.copyOf(loads);
            loads.clear();
        }
        lookups.forEach(lookup -> lookup.cancel(false));
        for (Load<Object> load : left) {
            if (!hadRun) {
                load.cancel();
            } else if (error != null) {
                load.fail(error);
            } else {
                load.doNotCache();
                load.complete(null);
            }
        }
    }
}
