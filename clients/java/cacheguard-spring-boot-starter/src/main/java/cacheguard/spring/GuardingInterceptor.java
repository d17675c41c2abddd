package cacheguard.spring;

import cacheguard.Lookup;
import cacheguard.UnavailableException;
import cacheguard.transport.Futures;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvocationContext;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * Takes the place of Spring's interceptor, and gives each call of a cached method views of the caches that are its own.
 */
final class GuardingInterceptor extends CacheInterceptor {
    private static final long serialVersionUID = 1;
    /** Links {@link #execute} to {@link #getCaches}, which Spring calls before anything can change threads. */
    private static final ThreadLocal<Call> STARTING = new ThreadLocal<>();

    private final transient CacheInterceptor original;

    GuardingInterceptor(CacheInterceptor original, BeanFactory beans) {
        this.original = original;
        configure(original::getErrorHandler, original::getKeyGenerator, original::getCacheResolver, null);
        setCacheOperationSource(original.getCacheOperationSource());
        setBeanFactory(beans);
    }

    /** A handler that only logs would turn a refusal into a query. */
    @Override
    public CacheErrorHandler getErrorHandler() {
        return new RefusalsFirst(original.getErrorHandler());
    }

    @Override
    protected Collection<? extends Cache> getCaches(
            CacheOperationInvocationContext<CacheOperation> context, CacheResolver resolver) {
        Call call = STARTING.get();
        boolean isRead = context.getOperation() instanceof CacheableOperation;
        List<Cache> caches = new ArrayList<>(super.getCaches(context, resolver));
        caches.replaceAll(cache ->
                call != null && cache instanceof CacheguardCache own ? new CallView(own, call, isRead) : cache);
        return caches;
    }

    @Override
    protected Object execute(CacheOperationInvoker invoker, Object target, Method method, Object[] args) {
        Class<?> type = method.getReturnType();
        boolean isFuture = CompletableFuture.class.isAssignableFrom(type);
        ReactiveAdapter adapter =
                isFuture ? null : ReactiveAdapterRegistry.getSharedInstance().getAdapter(type);
        Call call = new Call(!isFuture && adapter == null && !KotlinDetector.isSuspendingFunction(method));
        if (adapter == null) {
            call.wanted().complete(null);
        }
        Call outer = STARTING.get();
        STARTING.set(call);
        Object result;
        try {
            result = super.execute(() -> call.run(invoker::invoke), target, method, args);
        } catch (RuntimeException | Error thrown) {
            Throwable error = originalOf(thrown);
            call.end(error);
            Lookup<Object> old = call.mayBlock() ? call.oldValueDespite(error) : null;
            if (old == null) {
                throw thrown;
            }
            return type == Optional.class ? Optional.ofNullable(old.value()) : old.value();
        } finally {
            STARTING.set(outer);
        }
        if (call.mayBlock() || result == null) {
            call.end(null);
            return result;
        }
        return isFuture ? endWith(call, (CompletableFuture<?>) result) : endWith(call, result, adapter);
    }

    private static Throwable originalOf(Throwable thrown) {
        return Futures.cause(thrown) instanceof CacheOperationInvoker.ThrowableWrapper wrapper
                ? wrapper.getOriginal()
                : Futures.cause(thrown);
    }

    private static CompletableFuture<?> endWith(Call call, CompletableFuture<?> future) {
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
            Lookup<Object> old = error == null ? null : call.oldValueDespite(error);
            if (error == null || old != null) {
                result.complete(old != null ? old.value() : value);
            } else {
                result.completeExceptionally(thrown);
            }
        });
        return result;
    }

    /** No {@code adapter} is a suspending function, whose result is a {@code Mono} by now. */
    private static Object endWith(Call call, Object result, ReactiveAdapter adapter) {
        if (adapter == null && !(result instanceof Mono<?>)) {
            call.end(null);
            return result;
        }
        boolean isMany = adapter != null && adapter.isMultiValue();
        AtomicBoolean hasEmitted = new AtomicBoolean();
        Flux<Object> watched = Flux.<Object>from(adapter == null ? (Mono<?>) result : adapter.toPublisher(result))
                .doFirst(() -> call.wanted().complete(null))
                .doOnNext(value -> hasEmitted.set(true))
                .doOnComplete(() -> call.end(null))
                .doOnCancel(() -> call.end(new CancellationException()))
                .onErrorResume(thrown -> {
                    call.end(originalOf(thrown));
                    Lookup<Object> old = hasEmitted.get() ? null : call.oldValueDespite(originalOf(thrown));
                    if (old == null) {
                        return Flux.error(thrown);
                    }
                    return isMany && old.value() instanceof Iterable<?> values
                            ? Flux.fromIterable(values)
                            : Mono.justOrEmpty(old.value());
                });
        return adapter == null
                ? watched.singleOrEmpty()
                : adapter.fromPublisher(isMany ? watched : watched.singleOrEmpty());
    }

    private record RefusalsFirst(CacheErrorHandler own) implements CacheErrorHandler {
        @Override
        public void handleCacheGetError(RuntimeException error, Cache cache, Object key) {
            if (Futures.cause(error) instanceof UnavailableException refusal) {
                throw refusal;
            }
            own.handleCacheGetError(error, cache, key);
        }

        @Override
        public void handleCachePutError(RuntimeException error, Cache cache, Object key, Object value) {
            own.handleCachePutError(error, cache, key, value);
        }

        @Override
        public void handleCacheEvictError(RuntimeException error, Cache cache, Object key) {
            own.handleCacheEvictError(error, cache, key);
        }

        @Override
        public void handleCacheClearError(RuntimeException error, Cache cache) {
            own.handleCacheClearError(error, cache);
        }
    }
}
