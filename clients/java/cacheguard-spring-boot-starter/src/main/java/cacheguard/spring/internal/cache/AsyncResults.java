package cacheguard.spring.internal.cache;

import cacheguard.internal.transport.Futures;
import java.lang.reflect.Method;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** Ends the call of a method that returns a future or a publisher, when that ends. */
final class AsyncResults {
    private static final ClassValue<Boolean> IS_ASYNC = new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
            return CompletableFuture.class.isAssignableFrom(type)
                    || ReactiveAdapterRegistry.getSharedInstance().getAdapter(type) != null;
        }
    };

    private final Call call;
    private final boolean isFuture;
    /** Null for a future, and for a suspending function, whose result is a {@code Mono} here. */
    private final ReactiveAdapter adapter;
    /** The end of the method's own {@code Flux}, with its error or null. */
    private final CompletableFuture<Throwable> fluxEnd = new CompletableFuture<>();

    private volatile boolean isFluxRunning;

    /** Whether the method's publisher has begun, and Spring has yet to hear of its end. */
    private volatile boolean isUnfinished;

    AsyncResults(Call call, Method method) {
        this.call = call;
        isFuture = CompletableFuture.class.isAssignableFrom(method.getReturnType());
        adapter = isFuture ? null : ReactiveAdapterRegistry.getSharedInstance().getAdapter(method.getReturnType());
        if (adapter == null) {
            call.want();
        }
    }

    static boolean isAsync(Method method) {
        return IS_ASYNC.get(method.getReturnType()) || KotlinDetector.isSuspendingFunction(method);
    }

    static Throwable originalOf(Throwable thrown) {
        return Futures.cause(thrown) instanceof CacheOperationInvoker.ThrowableWrapper wrapper
                ? wrapper.getOriginal()
                : Futures.cause(thrown);
    }

    /** What Spring gets in place of the method's result. */
    Object ofMethod(Object result) {
        if (result instanceof Mono<?> mono) {
            return mono.contextWrite(context -> context.put(Call.class, call))
                    .doFirst(() -> isUnfinished = true)
                    .doOnTerminate(() -> isUnfinished = false);
        }
        if (result instanceof Flux<?> flux) {
            return flux.contextWrite(context -> context.put(Call.class, call))
                    .doFirst(() -> isFluxRunning = isUnfinished = true)
                    .doOnTerminate(() -> isUnfinished = false)
                    .doOnError(fluxEnd::complete)
                    .doOnCancel(() -> fluxEnd.complete(new CancellationException()))
                    .doAfterTerminate(() -> fluxEnd.complete(null));
        }
        return result;
    }

    /** What the caller gets in place of Spring's result. */
    Object forCaller(Object result) {
        Writes writes = call.writes;
        Optional.ofNullable(writes).ifPresent(Writes::callHasReturned);
        if (isFuture) {
            CompletableFuture<?> future = (CompletableFuture<?>) result;
            return watched(
                    writes != null ? future.thenCompose(value -> writes.done().thenApply(done -> value)) : future);
        }
        if (adapter != null) {
            Flux<Object> watched = watched(Flux.from(adapter.toPublisher(result)));
            return adapter.fromPublisher(adapter.isMultiValue() ? watched : watched.singleOrEmpty());
        }
        if (result instanceof Mono<?> mono) {
            return watched(Flux.from(mono)).singleOrEmpty();
        }
        call.end(null);
        return result;
    }

    private CompletableFuture<?> watched(CompletableFuture<?> future) {
        CompletableFuture<Object> result = new CompletableFuture<>();
        // A caller's own time-out says nothing of the database, and a query that has begun can still be cached.
        result.whenComplete((value, error) -> {
            if (result.isCancelled() || !call.hasRun()) {
                call.end(new CancellationException());
            }
        });
        future.whenComplete((value, thrown) -> {
            Throwable error = thrown == null ? null : originalOf(thrown);
            call.end(error);
            Cache.ValueWrapper old = error == null ? null : call.oldValueDespite(error);
            if (error == null || old != null) {
                result.complete(old != null ? old.get() : value);
            } else {
                result.completeExceptionally(thrown);
            }
        });
        return result;
    }

    private Flux<Object> watched(Flux<Object> values) {
        AtomicBoolean hasEmitted = new AtomicBoolean();
        return Flux.deferContextual(context -> {
                    call.wantIn(context);
                    return call.writes != null ? afterWrites(values) : values;
                })
                .doOnNext(value -> hasEmitted.set(true))
                .doOnComplete(() -> call.end(null))
                .doOnCancel(this::cancel)
                .onErrorResume(thrown -> {
                    call.end(originalOf(thrown));
                    Cache.ValueWrapper old = hasEmitted.get() ? null : call.oldValueDespite(originalOf(thrown));
                    if (old == null) {
                        return Flux.error(thrown);
                    }
                    boolean isMany = adapter != null && adapter.isMultiValue();
                    return isMany && old.get() instanceof Iterable<?> all
                            ? Flux.fromIterable(all)
                            : Mono.justOrEmpty(old.get());
                });
    }

    private Flux<Object> afterWrites(Flux<Object> values) {
        Mono<Void> written = Mono.fromFuture(call.writes::done, true);
        return values.concatMap(written::thenReturn).concatWith(written.then(Mono.empty()));
    }

    /** Spring reads a {@code Flux} to its end and caches it, whether or not the caller does. */
    private void cancel() {
        if (isUnfinished && call.writes != null) {
            call.writes.evictAnyway();
        }
        if (isFluxRunning) {
            fluxEnd.thenAccept(call::end);
        } else {
            call.end(new CancellationException());
        }
    }
}
