package cacheguard.spring;

import cacheguard.ErrorKind;
import cacheguard.UnavailableException;
import cacheguard.internal.cache.Lookup;
import cacheguard.internal.cache.Load;
import static java.lang.System.Logger.Level.WARNING;

import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.interceptor.CacheErrorHandler;
import reactor.util.context.ContextView;

/**
 * One call of a cached method. Spring tells a cache nothing of an exception or a veto, so this ends its loads. Every
 * hit makes one, so it allocates nothing more until it must.
 */
final class Call {
    private static final ThreadLocal<Call> RUNNING = new ThreadLocal<>();

    /** Completes when the caller wants the result, which for a {@code Mono} is when it subscribes, if it ever does. */
    private final CompletableFuture<Void> wanted;

    private Call outer = RUNNING.get();
    private Transaction transaction = ThreadTransactions.current();
    private List<Load<Object>> loads = List.of();
    private List<Future<?>> lookups = List.of();
    private List<Consumer<Transaction>> earlyEvictions = List.of();
    private Set<String> tags;
    private String untaggableCache;
    private LateWrites lateWrites;
    private Lookup<Object> old;
    private boolean writes;
    private boolean hasRun;
    private boolean hasEnded;
    private boolean isDistrusted;

    Call(boolean mayBlock) {
        wanted = mayBlock ? null : new CompletableFuture<>();
    }

    static Call running() {
        return RUNNING.get();
    }

    private static <T> List<T> plus(List<T> list, T element) {
        return Stream.concat(list.stream(), Stream.of(element)).toList();
    }

    Transaction transaction() {
        return transaction;
    }

    synchronized boolean hasRun() {
        return hasRun;
    }

    boolean mayBlock() {
        return wanted == null;
    }

    /** It has an operation that puts or evicts. */
    boolean writes() {
        return writes;
    }

    void expectWrites() {
        writes = true;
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
        Transaction reactive = writes || !wanted.isDone() ? ReactiveTransactions.in(context) : null;
        if (reactive != null) {
            transaction = reactive;
            earlyEvictions.forEach(eviction -> eviction.accept(reactive));
        }
        if (!wanted.isDone()) {
            outer = context.getOrDefault(Call.class, outer);
            want();
        }
    }

    /** An eviction before the method can come before the method's transaction too, or before the subscriber's. */
    synchronized void repeatAtCommit(Consumer<Transaction> eviction) {
        earlyEvictions = plus(earlyEvictions, eviction);
    }

    /** Only the method's first transaction repeats them, or each of a batch would undo the puts of the one before. */
    synchronized void hasBegun(Transaction own) {
        earlyEvictions.forEach(eviction -> eviction.accept(own));
        earlyEvictions = List.of();
        if (outer != null) {
            outer.hasBegun(own);
        }
    }

    void writeLate(LateWrites late) {
        lateWrites = late;
    }

    /** {@code onError} is for a write that fails once Spring has stopped listening. */
    void write(Consumer<Transaction> step, BiConsumer<CacheErrorHandler, RuntimeException> onError) {
        Transaction own = transaction;
        if (lateWrites == null) {
            step.accept(own);
        } else {
            lateWrites.add(() -> step.accept(own), onError);
        }
    }

    void refuseTags(String cacheName) {
        untaggableCache = cacheName;
    }

    synchronized void addTags(Collection<String> more) {
        if (untaggableCache != null && !more.isEmpty()) {
            throw new IllegalStateException("cacheguard doesn't protect the cache " + untaggableCache
                    + ", so it stores no tags, and none could evict this result");
        }
        tags = tags == null ? new LinkedHashSet<>() : tags;
        tags.addAll(more);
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

    /** It has no lease, transaction or outer call to heed. Only its own thread may ask, which spares a hit the lock. */
    boolean isAlone() {
        return outer == null && transaction == null && loads.isEmpty();
    }

    synchronized boolean hasLoad() {
        return !loads.isEmpty();
    }

    synchronized void await(Future<?> lookup) {
        lookups = plus(lookups, lookup);
        if (hasEnded) {
            lookup.cancel(false);
        }
    }

    synchronized void take(Lookup<Object> lookup) {
        if (hasEnded) {
            lookup.load().cancel();
            return;
        }
        loads = plus(loads, lookup.load());
        old = lookup.hasValue() ? lookup : old;
    }

    /** Whether the load was still this call's. The caller then ends it. */
    synchronized boolean handOver(Load<Object> load) {
        boolean isOwn = loads.contains(load);
        loads = loads.stream().filter(it -> it != load).toList();
        return isOwn;
    }

    private synchronized Load<Object> newestLoad() {
        return loads.isEmpty() ? outer == null ? null : outer.newestLoad() : loads.get(loads.size() - 1);
    }

    /** Reads that are made within this share its permit, or its transaction's. */
    <T> T asParent(Supplier<T> reads) {
        Load<Object> parent = newestLoad();
        parent = parent == null && transaction != null ? transaction.heldLoad() : parent;
        return parent == null ? reads.get() : parent.within(reads);
    }

    <T> T run(Supplier<T> method) {
        synchronized (this) {
            hasRun = true;
        }
        Call before = RUNNING.get();
        RUNNING.set(this);
        try {
            // Not the transaction's load, whose key this method may well read.
            Load<Object> parent = newestLoad();
            return parent == null ? method.get() : parent.within(method);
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
        List<Future<?>> awaited;
        boolean hadRun;
        synchronized (this) {
            hasEnded = true;
            hadRun = hasRun;
            left = loads;
            loads = List.of();
            awaited = lookups;
        }
        if (left.isEmpty() && awaited.isEmpty()) {
            return;
        }
        awaited.forEach(lookup -> lookup.cancel(false));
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
