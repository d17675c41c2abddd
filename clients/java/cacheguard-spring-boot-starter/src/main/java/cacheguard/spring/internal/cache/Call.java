package cacheguard.spring.internal.cache;

import cacheguard.ErrorKind;
import cacheguard.UnavailableException;
import cacheguard.internal.cache.Ambient;
import cacheguard.internal.cache.Load;
import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.client.Checks;
import cacheguard.internal.transport.Log;
import cacheguard.spring.internal.redis.Intent;
import cacheguard.spring.internal.work.ReactiveTransactions;
import cacheguard.spring.internal.work.Requests;
import cacheguard.spring.internal.work.ThreadTransactions;
import cacheguard.spring.internal.work.Transaction;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.Cache;
import reactor.util.context.ContextView;

/**
 * One call of a cached method. Spring tells a cache nothing of an exception or a veto, so this ends its loads. Every
 * hit makes one, so it allocates nothing more until it must.
 */
public final class Call implements Writes.Caller {
    private static final Ambient<Call> RUNNING = new Ambient<>();

    /** Null outside a request. */
    final RequestScope scope = RequestScope.current();
    /** Null unless it has an operation that puts or evicts. */
    Writes writes;

    /** Completes when the caller wants the result, which for a {@code Mono} is when it subscribes, if it ever does. */
    private final CompletableFuture<Void> wanted;

    private Call outer = RUNNING.get();
    private Unit unit = ThreadTransactions.unitOf(ThreadTransactions.current());
    private List<Load<byte[]>> loads = List.of();
    private List<Future<?>> lookups = List.of();
    private Set<String> tags;
    private String untaggableCache;
    private Supplier<Cache.ValueWrapper> old;
    private Cache.ValueWrapper stored;
    private long ranNanos;
    private boolean loadsUnderALock;
    private boolean hasRun;
    private boolean hasEnded;
    private boolean isDistrusted;

    Call(boolean mayBlock) {
        wanted = mayBlock ? null : new CompletableFuture<>();
    }

    public static Call running() {
        return RUNNING.get();
    }

    private static <T> List<T> plus(List<T> list, T element) {
        return Stream.concat(list.stream(), Stream.of(element)).toList();
    }

    Call outer() {
        return outer;
    }

    @Override
    public Unit unit() {
        return unit == null || unit.hasEnded() ? null : unit;
    }

    synchronized boolean hasRun() {
        return hasRun;
    }

    synchronized long ranNanos() {
        return ranNanos;
    }

    boolean mayBlock() {
        return wanted == null;
    }

    /** Spring's own cache would, on the thread of a caller that has yet to get its future. */
    boolean mayBlockNow() {
        return mayBlock() || writes != null && writes.isOnCallersThread();
    }

    /** Some caches run a loader under a lock of their own, which another key's loader may be waiting for. */
    void noteLoadsUnderALock() {
        loadsUnderALock = true;
    }

    boolean mayHoldUpALoader() {
        return Requests.holdsConnection() || isUnderALock();
    }

    private boolean isUnderALock() {
        return outer != null && (outer.loadsUnderALock || outer.isUnderALock());
    }

    /** Only for a call that may not block. */
    CompletableFuture<Void> wanted() {
        return wanted;
    }

    void want() {
        wanted.complete(null);
    }

    /** A subscriber's context stands for the thread-locals that a blocking call has. */
    void wantIn(ContextView context) {
        // A retry subscribes again, and makes its writes in a new transaction.
        Transaction reactive = writes != null || !wanted.isDone() ? ReactiveTransactions.in(context) : null;
        if (reactive != null) {
            unit = reactive.unit;
            Optional.ofNullable(writes).ifPresent(it -> it.repeatEarlyEvictionsIn(reactive.unit));
        }
        if (!wanted.isDone()) {
            outer = context.getOrDefault(Call.class, outer);
            want();
        }
    }

    void refuseTags(String cacheName) {
        untaggableCache = cacheName;
    }

    public synchronized void addTags(Collection<String> more) {
        if (untaggableCache != null && !more.isEmpty()) {
            throw new IllegalStateException("cacheguard doesn't protect the cache " + untaggableCache
                    + ", so it stores no tags, and none could evict this result");
        }
        tags = tags == null ? new LinkedHashSet<>() : tags;
        more.stream().map(Checks::tag).forEach(tags::add);
    }

    synchronized List<String> tags() {
        return tags == null ? List.of() : List.copyOf(tags);
    }

    /**
     * Its result may hold a fallback or a row that was rolled back, and so may those of the calls that it is part of.
     */
    synchronized void distrustResult() {
        isDistrusted = true;
        if (outer != null) {
            outer.distrustResult();
        }
    }

    synchronized boolean isDistrusted() {
        return isDistrusted;
    }

    /** This call or one that it is part of, if it is loading the key, as when two layers cache one result. */
    synchronized Call loaderOf(String key) {
        for (int index = 0; index < loads.size(); index++) {
            if (loads.get(index).key().equals(key)) {
                return this;
            }
        }
        return outer == null ? null : outer.loaderOf(key);
    }

    @Override
    public synchronized boolean hasLoad() {
        return !loads.isEmpty();
    }

    synchronized <T> CompletableFuture<T> await(CompletableFuture<T> lookup) {
        lookups = plus(lookups, lookup);
        if (hasEnded) {
            lookup.cancel(false);
        }
        return lookup;
    }

    synchronized void take(Load<byte[]> load) {
        if (hasEnded) {
            load.cancel();
            return;
        }
        loads = plus(loads, load);
        load.joinBatch(loads);
    }

    /** Its taker ends it. */
    synchronized void handOver(Load<byte[]> load) {
        loads = loads.stream().filter(it -> it != load).toList();
    }

    /** Reads that are made within it share its permit, and give it their tags. Null for none. */
    synchronized Load<?> newestLoad() {
        return loads.isEmpty() ? outer == null ? Load.running() : outer.newestLoad() : loads.get(loads.size() - 1);
    }

    <T> T run(Supplier<T> method) {
        synchronized (this) {
            hasRun = true;
            ranNanos = System.nanoTime();
        }
        Load<?> parent = newestLoad();
        return RUNNING.with(this, () -> Intent.within(null, parent == null ? method : () -> parent.within(method)));
    }

    synchronized void keepOld(Supplier<Cache.ValueWrapper> value) {
        old = value;
    }

    /** What to serve if the method, which was only reloading it, fails so. Null if the error is for the caller. */
    Cache.ValueWrapper oldValueDespite(Throwable error) {
        if (old == null
                || !(error instanceof UnavailableException) && DatabaseErrors.kindOf(error) != ErrorKind.FAILURE) {
            return null;
        }
        Log.warn("A refresh failed, so the old value is served", error);
        return orNull(old);
    }

    /** A method with a write of its own returns its own result. */
    void noteStored(Supplier<Cache.ValueWrapper> value) {
        stored = writes == null ? orNull(value) : null;
    }

    /** Another loader's result, which the caller is to get in place of the method's. Null for none. */
    Cache.ValueWrapper storedResult() {
        return stored;
    }

    private static Cache.ValueWrapper orNull(Supplier<Cache.ValueWrapper> decoding) {
        try {
            return decoding.get();
        } catch (RuntimeException undecodable) {
            return null;
        }
    }

    /** {@code error} is null if the call has returned. */
    void end(Throwable error) {
        List<Load<byte[]>> left;
        List<Future<?>> awaited;
        boolean hadRun;
        synchronized (this) {
            hasEnded = true;
            hadRun = hasRun;
            left = loads;
            loads = List.of();
            awaited = lookups;
        }
        if (writes != null) {
            CompletableFuture<?> closed = writes.closeChanges(error == null);
            if (mayBlock()) {
                closed.join();
            }
        }
        if (left.isEmpty() && awaited.isEmpty()) {
            return;
        }
        awaited.forEach(lookup -> lookup.cancel(false));
        for (Load<byte[]> load : left) {
            if (!hadRun) {
                load.cancel();
            } else if (error != null) {
                load.fail(error);
            } else {
                load.pass();
            }
        }
    }
}
