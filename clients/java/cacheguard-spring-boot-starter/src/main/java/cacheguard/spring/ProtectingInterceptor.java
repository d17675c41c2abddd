package cacheguard.spring;

import cacheguard.UnavailableException;
import cacheguard.internal.cache.Lookup;
import cacheguard.internal.transport.Futures;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvocationContext;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;

/**
 * Takes the place of Spring's interceptor, and gives each call of a cached method views of the caches that are its own.
 */
final class ProtectingInterceptor extends CacheInterceptor {
    private static final long serialVersionUID = 1;
    /** Links {@link #execute} to {@link #getCaches}, which Spring calls before anything can change threads. */
    private static final ThreadLocal<Call> STARTING = new ThreadLocal<>();

    private final transient CacheInterceptor original;
    private final transient BeanFactory beans;
    private final transient Set<String> unprotected = ConcurrentHashMap.newKeySet();

    ProtectingInterceptor(CacheInterceptor original, BeanFactory beans) {
        this.original = original;
        this.beans = beans;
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
        // The usual case, without the arrays that would make each hit dearer.
        if (isRead && resolved.size() == 1 && resolved.iterator().next() instanceof CacheguardCache own) {
            return List.of(new CallView(own, call, true, null));
        }
        Cache[] caches = resolved.toArray(new Cache[resolved.size()]);
        CallView next = null;
        for (int index = caches.length - 1; index >= 0; index--) {
            Cache target = Obstacles.undecorated(caches[index]);
            if (target instanceof CacheguardCache own) {
                next = new CallView(own, call, isRead, next);
                caches[index] = next;
            } else if (target instanceof RedisCache) {
                if (!(context.getOperation() instanceof CacheEvictOperation)) {
                    call.refuseTags(target.getName());
                }
                // Any other reason was given when its manager was looked at.
                if (unprotected.add(target.getName()) && Obstacles.of(target) == null && !isBeans(target)) {
                    logger.warn("cacheguard doesn't protect the cache " + target.getName()
                            + ": make its RedisCacheManager a bean");
                }
            }
        }
        if (!isRead && next != null) {
            call.expectWrites();
        }
        return Arrays.asList(caches);
    }

    private boolean isBeans(Cache cache) {
        return beans.getBeanProvider(RedisCacheManager.class).stream()
                .anyMatch(manager -> !(manager instanceof ProtectedManager)
                        && manager.getCacheNames().contains(cache.getName()));
    }

    @Override
    protected Object execute(CacheOperationInvoker invoker, Object target, Method method, Object[] args) {
        Call call = new Call(!AsyncResults.isAsync(method));
        AsyncResults async = call.mayBlock() ? null : new AsyncResults(call, method, original::getErrorHandler);
        Call outer = STARTING.get();
        STARTING.set(call);
        Object result;
        try {
            result = super.execute(
                    () -> async == null ? call.run(invoker::invoke) : async.ofMethod(call.run(invoker::invoke)),
                    target,
                    method,
                    args);
        } catch (RuntimeException | Error thrown) {
            Throwable error = AsyncResults.originalOf(thrown);
            call.end(error);
            Lookup<Object> old = call.mayBlock() ? call.oldValueDespite(error) : null;
            if (old == null) {
                throw thrown;
            }
            return method.getReturnType() == Optional.class ? Optional.ofNullable(old.value()) : old.value();
        } finally {
            STARTING.set(outer);
        }
        if (async == null || result == null) {
            call.end(null);
            return result;
        }
        return async.forCaller(result);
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
