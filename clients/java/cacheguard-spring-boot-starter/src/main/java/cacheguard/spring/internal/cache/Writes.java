package cacheguard.spring.internal.cache;

import cacheguard.internal.cache.Unit;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.work.Waits;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.SimpleCacheErrorHandler;

/**
 * The puts and evictions of one call. If its method has a transaction of its own, Spring makes them after that has
 * committed. So their keys are announced as changing before the commit, in a unit that lasts until the call ends.
 */
final class Writes {
    /** Stands for the result until the method has returned it. */
    static final Object UNKNOWN = new Object();

    final Method method;

    private final Caller call;
    private final Supplier<CacheErrorHandler> errors;
    private final List<Announcement> unannounced = new ArrayList<>();
    private final List<Runnable> evictions = new ArrayList<>();
    private List<Function<Unit, CompletableFuture<?>>> earlyEvictions = new ArrayList<>();
    private CompletableFuture<Void> pending = CompletableFuture.completedFuture(null);
    /** Null once the method's caller has its future or publisher. */
    private volatile Thread callersThread = Thread.currentThread();

    private volatile Object result = UNKNOWN;
    private volatile Unit own;

    /** What the writes need to know of their call. */
    interface Caller {
        /** That of the caller's transaction, or null. */
        Unit unit();

        boolean hasLoad();
    }

    /** An operation that follows the method. */
    interface Announcement {
        /** Null if it needs a result that is still {@link #UNKNOWN}. */
        CompletableFuture<?> send(Object result);
    }

    Writes(Caller call, Method method, Supplier<CacheErrorHandler> errors) {
        this.call = call;
        this.method = method;
        this.errors = errors;
    }

    /** For a write that the application makes on the cache itself. Its failure goes to its caller. */
    static Writes direct(Caller call) {
        return new Writes(call, null, SimpleCacheErrorHandler::new);
    }

    boolean isDirect() {
        return method == null;
    }

    synchronized void expect(Announcement operation) {
        unannounced.add(operation);
    }

    /** For an eviction that follows the method, and needs no result. */
    synchronized void evictIfCancelled(Runnable eviction) {
        evictions.add(eviction);
    }

    /** The method may have written, and Spring evicts nothing once its subscriber has gone. */
    synchronized void evictAnyway() {
        evictions.forEach(Runnable::run);
    }

    void noteResult(Object value) {
        result = value;
    }

    /** The caller's transaction, or else the call's own unit, which only an announcement begins. Null for neither. */
    synchronized Unit unit(boolean announces) {
        own = own == null && announces && call.unit() == null ? Unit.begin(true) : own;
        return own != null ? own : call.unit();
    }

    /** Just before the commit of a transaction that the method has begun. The result never fails. */
    synchronized CompletableFuture<Void> announce(Unit committing) {
        List<CompletableFuture<?>> sent = new ArrayList<>();
        unannounced.removeIf(operation -> {
            CompletableFuture<?> one = operation.send(result);
            return one != null && sent.add(one);
        });
        return Waits.brieflyFor(CompletableFuture.allOf(sent.toArray(CompletableFuture<?>[]::new)))
                .thenRun(() -> withdraw(committing::hasChanged));
    }

    /** For the keys that the method itself writes. */
    void withdraw(Predicate<String> isWritten) {
        Optional.ofNullable(own).ifPresent(it -> it.withdraw(isWritten));
    }

    /** An eviction before the method can come before the method's transaction too, or before the subscriber's. */
    synchronized void repeatInItsTransaction(Function<Unit, CompletableFuture<?>> eviction) {
        earlyEvictions.add(eviction);
    }

    synchronized CompletableFuture<?> repeatEarlyEvictionsIn(Unit unit) {
        return Futures.each(earlyEvictions, eviction -> eviction.apply(unit));
    }

    /**
     * Only the method's first transaction repeats them, or each of a batch would undo the puts of the one before. A
     * write that follows the method must be in the same unit, and a read that has a lease is a refresh.
     */
    synchronized CompletableFuture<?> hasBegun(Unit transaction) {
        CompletableFuture<?> repeated = earlyEvictions.isEmpty() || call.hasLoad()
                ? CompletableFuture.completedFuture(null)
                : repeatEarlyEvictionsIn(unannounced.isEmpty() ? transaction : unit(true));
        earlyEvictions = new ArrayList<>();
        return repeated;
    }

    /** The result never fails. */
    synchronized CompletableFuture<Void> closeChanges(boolean hasWorked) {
        Unit ending = own;
        own = null;
        return ending == null ? CompletableFuture.completedFuture(null) : Waits.brieflyFor(ending.finish(hasWorked));
    }

    boolean isOnCallersThread() {
        return Thread.currentThread() == callersThread;
    }

    void callHasReturned() {
        callersThread = null;
    }

    /** For a write that fails, if at all, once Spring has stopped listening. */
    synchronized void await(CompletableFuture<?> write, BiConsumer<CacheErrorHandler, RuntimeException> onError) {
        pending = CompletableFuture.allOf(pending, Waits.offItsThread(write).exceptionally(error -> {
            if (!(Futures.cause(error) instanceof RuntimeException failure)) {
                throw Futures.rethrow(error);
            }
            onError.accept(errors.get(), failure);
            return null;
        }));
    }

    /** Completes when those that were made are done. A retry starts afresh. */
    synchronized CompletableFuture<Void> done() {
        CompletableFuture<Void> all = pending;
        pending = all.exceptionally(error -> null);
        return all.thenCompose(written -> Waits.offItsThread(closeChanges(true)));
    }
}
