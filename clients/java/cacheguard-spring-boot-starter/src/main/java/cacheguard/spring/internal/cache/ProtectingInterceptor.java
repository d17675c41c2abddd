package cacheguard.spring.internal.cache;

import cacheguard.UnavailableException;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.proxy.Overlay;
import cacheguard.spring.internal.redis.Server;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvocationContext;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.CacheableOperation;

/**
 * Takes the place of Spring's interceptor, and gives each call of a cached method views of the caches that are its own.
 */
public final class ProtectingInterceptor extends CacheInterceptor {
    private static final long serialVersionUID = 1;
    /** Links {@link #execute} to {@link #getCaches}, which Spring calls before anything can change threads. */
    private static final ThreadLocal<Call> STARTING = new ThreadLocal<>();

    private final transient CacheInterceptor original;
    private final transient Protections protections;

    public ProtectingInterceptor(CacheInterceptor original, BeanFactory beans, Protections protections) {
        this.original = original;
        this.protections = protections;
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
        Collection<? extends Cache> resolved = super.getCaches(context, resolver);
        Call call = STARTING.get();
        if (call == null) {
            return resolved;
        }
        boolean isRead = context.getOperation() instanceof CacheableOperation;
        List<Cache> views = new ArrayList<>(resolved.size());
        for (Cache cache : resolved) {
            views.add(viewOf(cache, call, isRead));
        }
        if (!isRead) {
            if (call.writes == null) {
                call.writes = new Writes(call, context.getMethod(), original::getErrorHandler);
            }
            CacheEvictOperation evict = context.getOperation() instanceof CacheEvictOperation it ? it : null;
            if (evict == null || !evict.isBeforeInvocation()) {
                call.writes.expect(result -> announce(context, views, result));
                if (evict != null && !call.mayBlock() && !needsResult(evict)) {
                    call.writes.evictIfCancelled(() -> evictLater(context, evict, resolved));
                }
            }
        }
        return views;
    }

    private Cache viewOf(Cache cache, Call call, boolean isRead) {
        Protection protection = protections.of(cache);
        Server server = protection.server();
        if (protection.layers.isElsewhere()) {
            return cache;
        }
        if (server != null && server.hasObstacle()) {
            call.refuseTags(protection.name);
            return cache;
        }
        CacheOverlay overlay = Overlay.behind(cache, CacheOverlay.class);
        Cache own = overlay == null ? cache : overlay.loadObject();
        return protection.isBeside()
                ? new BesideView(own, protection, call, isRead)
                : new CallView(own, protection, call, isRead);
    }

    private static boolean needsResult(CacheOperation operation) {
        return (operation.getKey() + operation.getCondition()).contains("result");
    }

    /** Its expressions are evaluated on this thread, which may have the caller's context. */
    private void evictLater(
            CacheOperationInvocationContext<CacheOperation> context,
            CacheEvictOperation evict,
            Collection<? extends Cache> caches) {
        LateEvictions.attempt(() -> {
            Preview preview = new Preview(context);
            if (preview.applies(null, false)) {
                Object key = evict.isCacheWide() ? null : preview.key(null);
                caches.stream()
                        .filter(cache -> protections.of(cache).isOn())
                        .forEach(cache ->
                                LateEvictions.add(evict.isCacheWide() ? cache::clear : () -> cache.evict(key)));
            }
        });
    }

    /** Null if the key or a condition needs a result that is still unknown. */
    private CompletableFuture<?> announce(
            CacheOperationInvocationContext<CacheOperation> context, List<Cache> views, Object result) {
        CacheOperation operation = context.getOperation();
        String unless = operation instanceof CachePutOperation put ? put.getUnless() : "";
        if (result == Writes.UNKNOWN && needsResult(operation)) {
            return null;
        }
        try {
            Preview preview = new Preview(context);
            Object known = result == Writes.UNKNOWN ? null : result;
            if (!preview.applies(
                    known, result != Writes.UNKNOWN || !String.valueOf(unless).contains("result"))) {
                return CompletableFuture.completedFuture(null);
            }
            boolean isForAll = operation instanceof CacheEvictOperation evict && evict.isCacheWide();
            Object key = isForAll ? null : preview.key(known);
            // A clear can't be taken back, and the method may yet read the cache or throw.
            if (isForAll ? result == Writes.UNKNOWN : key == null) {
                return null;
            }
            return CompletableFuture.allOf(views.stream()
                    .filter(View.class::isInstance)
                    .map(view -> ((View) view).announce(key))
                    .toArray(CompletableFuture<?>[]::new));
        } catch (RuntimeException error) {
            // The write itself meets the same fault, where the application expects it.
            return null;
        }
    }

    /** Evaluates an operation's expressions, and leaves Spring's own context of it as it is. */
    private final class Preview extends CacheOperationContext {
        Preview(CacheOperationInvocationContext<CacheOperation> context) {
            super(
                    getCacheOperationMetadata(
                            context.getOperation(),
                            context.getMethod(),
                            AopProxyUtils.ultimateTargetClass(context.getTarget())),
                    context.getArgs(),
                    context.getTarget());
        }

        boolean applies(Object result, boolean heedsUnless) {
            return isConditionPassing(result) && (!heedsUnless || canPutToCache(result));
        }

        Object key(Object result) {
            return generateKey(result);
        }
    }

    @Override
    protected Object execute(CacheOperationInvoker invoker, Object target, Method method, Object[] args) {
        Call call = new Call(!AsyncResults.isAsync(method));
        AsyncResults async = call.mayBlock() ? null : new AsyncResults(call, method);
        Call outer = STARTING.get();
        STARTING.set(call);
        Object result;
        try {
            result = super.execute(
                    () -> async == null ? run(call, invoker) : async.ofMethod(run(call, invoker)),
                    target,
                    method,
                    args);
        } catch (RuntimeException | Error thrown) {
            Throwable error = AsyncResults.originalOf(thrown);
            call.end(error);
            Cache.ValueWrapper old = call.mayBlock() ? call.oldValueDespite(error) : null;
            if (old == null) {
                throw thrown;
            }
            return asResultOf(method, old);
        } finally {
            STARTING.set(outer);
        }
        if (async == null || result == null) {
            call.end(null);
            return call.storedResult() == null ? result : asResultOf(method, call.storedResult());
        }
        return async.forCaller(result);
    }

    private static Object run(Call call, CacheOperationInvoker invoker) {
        Call starting = STARTING.get();
        STARTING.set(null);
        try {
            return call.run(invoker::invoke);
        } finally {
            STARTING.set(starting);
        }
    }

    private static Object asResultOf(Method method, Cache.ValueWrapper value) {
        return method.getReturnType() == Optional.class ? Optional.ofNullable(value.get()) : value.get();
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
