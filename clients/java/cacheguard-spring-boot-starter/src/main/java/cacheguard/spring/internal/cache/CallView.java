package cacheguard.spring.internal.cache;

import cacheguard.internal.cache.Load;
import cacheguard.internal.cache.Timing;
import cacheguard.spring.internal.redis.Intent;
import cacheguard.spring.internal.redis.Server;
import cacheguard.spring.internal.work.ThreadTransactions;
import cacheguard.spring.internal.work.Transaction;
import cacheguard.spring.internal.work.Waits;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.support.SimpleValueWrapper;

/**
 * Calls the application's cache under an {@link Intent}, which it keeps between Spring's {@code get} and {@code put}.
 */
final class CallView extends View {
    /** Keeps the cache from running a method whose answer is known. */
    private static final class Answered extends RuntimeException {
        private static final long serialVersionUID = 1;

        Answered() {
            super(null, null, false, false);
        }
    }

    private volatile Reading reading;

    CallView(Cache cache, Protection protection, Call call, boolean isRead) {
        super(cache, protection, call, isRead);
    }

    private <T> T read(Supplier<T> step) {
        try {
            return Intent.within(reading, step);
        } catch (RuntimeException error) {
            if (call.hasRun() || !reading.discardsAfter(error)) {
                throw error;
            }
            return Intent.within(reading, step);
        }
    }

    /** Through the application's own decoder. */
    private ValueWrapper decoded(Object key, byte[] bytes) {
        Intent replay = new Intent() {
            @Override
            public boolean takesAnyHit(Server server, String name) {
                return false;
            }

            @Override
            public CompletableFuture<byte[]> get(Server server, String name) {
                return CompletableFuture.completedFuture(bytes.clone());
            }
        };
        return Intent.within(replay, () -> cache.get(key));
    }

    private ValueWrapper afterMiss(Object key) {
        if (reading.hasAnswer()) {
            return new SimpleValueWrapper(reading.answer());
        }
        if (reading.old() != null) {
            call.keepOld(() -> decoded(key, reading.old()));
        }
        protection.noteMissElsewhere();
        return null;
    }

    @Override
    public ValueWrapper get(Object key) {
        reading = new Reading(protection, call, key);
        ValueWrapper found = read(() -> cache.get(key));
        return found != null ? found : afterMiss(key);
    }

    @Override
    public <T> T get(Object key, Callable<T> loader) {
        reading = new Reading(protection, call, key);
        call.noteLoadsUnderALock();
        Callable<T> unlessAnswered = () -> {
            if (reading.hasAnswer()) {
                throw new Answered();
            }
            afterMiss(key);
            return loader.call();
        };
        try {
            T value = read(() -> cache.get(key, unlessAnswered));
            afterFill(key);
            return value;
        } catch (RuntimeException error) {
            if (!reading.hasAnswer()) {
                throw error;
            }
            return valueIn(afterMiss(key));
        }
    }

    @Override
    public CompletableFuture<?> retrieve(Object key) {
        reading = new Reading(protection, call, key);
        CompletableFuture<?> found = Intent.within(reading, () -> cache.retrieve(key));
        return found == null ? null : found.thenApply(value -> value != null ? value : afterMiss(key));
    }

    /** The cache's own would store the result on a thread that has no intent. */
    @Override
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        if (protection.server() == null || !protection.server().mayBeOn()) {
            return cache.retrieve(key, loader);
        }
        CompletableFuture<?> found =
                Objects.requireNonNullElseGet(retrieve(key), () -> CompletableFuture.completedFuture(null));
        return found.thenCompose(value -> value != null
                ? CompletableFuture.<T>completedFuture(
                        valueIn(value instanceof ValueWrapper wrapper ? wrapper : () -> value))
                : loader.get().thenApply(result -> {
                    put(key, result);
                    return result;
                }));
    }

    @Override
    public void put(Object key, Object value) {
        if (isRead) {
            fill(key, value);
        } else if (call.isDistrusted()) {
            evict(key);
        } else {
            overwrite(key, value);
        }
    }

    private void fill(Object key, Object value) {
        Reading own = reading != null ? reading : new Reading(protection, call, key);
        reading = own;
        List<Runnable> deferred =
                Deferrals.of(protection, () -> Intent.within(own, withoutResult(() -> cache.put(key, value))));
        for (Runnable write : deferred) {
            Runnable underIntent = () -> Intent.within(own, withoutResult(() -> Deferrals.skip(protection, write)));
            if (protection.layers.isAllSprings()) {
                underIntent.run();
                continue;
            }
            // It may keep the value in memory too, where nobody could hold it back.
            Transaction transaction = ThreadTransactions.current();
            transaction.defer(underIntent);
            for (Load<byte[]> load : own.loads()) {
                call.handOver(load);
                load.releaseWaitersAfter(protection.options.grace);
                transaction.atEnd(commits -> load.cancel());
            }
        }
        afterFill(key);
    }

    /** Callers that have loaded side by side, as to make a token, must all get the one that stays. */
    private void afterFill(Object key) {
        if (call.mayBlock()) {
            reading.awaitPending();
            Optional.ofNullable(reading.winner()).ifPresent(bytes -> call.noteStored(() -> decoded(key, bytes)));
        }
    }

    private void overwrite(Object key, Object value) {
        write(
                key,
                true,
                () -> cache.put(key, value),
                (errors, error) -> errors.handleCachePutError(error, cache, key, value));
    }

    /** {@code key} is null for a clear. */
    private void write(
            Object key, boolean isPut, Runnable write, BiConsumer<CacheErrorHandler, RuntimeException> onError) {
        Writing.Manner manner = call.writes.isDirect()
                ? Writing.Manner.DIRECT
                : call.mayBlockNow() ? Writing.Manner.BLOCKING : Writing.Manner.DETACHED;
        boolean isSprings = protection.layers.isAllSprings();
        Writing writing =
                writing(manner, isSprings && Deferrals.apply(protection) ? Timing.AT_COMMIT : usualTiming(), isPut);
        List<Runnable> deferred = writing.run(
                () -> Deferrals.of(protection, isSprings ? () -> Deferrals.skip(protection, write) : write));
        Optional.ofNullable(writing.takePending()).ifPresent(pending -> call.writes.await(pending, onError));
        if (!deferred.isEmpty()) {
            // The application's own layers may keep values in memory, so they run when they always did.
            Waits.brieflyFor(announce(key)).join();
            Writing atCommit = writing(manner, Timing.SETTLED, isPut);
            deferred.forEach(each -> ThreadTransactions.current()
                    .defer(() -> atCommit.run(withoutResult(() -> Deferrals.skip(protection, each)))));
        }
    }

    /** The call has a unit of its own only once the method's transaction has committed. */
    private Timing usualTiming() {
        return call.writes.unit(false) == call.unit() ? Timing.AFTER_ITS_WRITE : Timing.SETTLED;
    }

    private Writing writing(Writing.Manner manner, Timing timing, boolean isPut) {
        return new Writing(
                protection, call.writes.unit(manner == Writing.Manner.EARLY), manner, timing, isPut, call.tags());
    }

    private boolean removeFirst(Supplier<Boolean> removal) {
        Writing writing = writing(Writing.Manner.BLOCKING, Timing.NOW, false);
        call.writes.repeatInItsTransaction(writing::repeatIn);
        return writing.run(removal);
    }

    @Override
    CompletableFuture<?> announce(Object key) {
        if (!protection.isOn() || key == null && !protection.layers.isAllSprings()) {
            return CompletableFuture.completedFuture(null);
        }
        Writing early = writing(Writing.Manner.EARLY, Timing.ANNOUNCED, false);
        early.run(withoutResult(() -> Deferrals.skip(protection, key == null ? cache::clear : () -> cache.evict(key))));
        return Objects.requireNonNullElseGet(early.takePending(), () -> CompletableFuture.completedFuture(null));
    }

    @Override
    public void evict(Object key) {
        write(key, false, () -> cache.evict(key), (errors, error) -> errors.handleCacheEvictError(error, cache, key));
    }

    @Override
    public boolean evictIfPresent(Object key) {
        return removeFirst(() -> cache.evictIfPresent(key));
    }

    @Override
    public void clear() {
        write(null, false, cache::clear, (errors, error) -> errors.handleCacheClearError(error, cache));
    }

    @Override
    public boolean invalidate() {
        return removeFirst(cache::invalidate);
    }
}
