package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.work.ReactiveTransactions;
import cacheguard.spring.internal.work.Transaction;
import cacheguard.spring.internal.work.Waits;
import java.lang.reflect.Method;
import java.util.Collection;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ClassFilter;
import org.springframework.aop.support.StaticMethodMatcherPointcutAdvisor;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.BridgeMethodResolver;
import org.springframework.util.ObjectUtils;
import reactor.core.publisher.Mono;
import reactor.util.context.ContextView;

/**
 * Sees the result of a method that puts or evicts, inside a {@code @Transactional} on the same method. A key may be
 * known only from it.
 */
@SuppressWarnings("serial")
public final class ResultAdvisor extends StaticMethodMatcherPointcutAdvisor {
    private final transient CacheOperationSource source;

    /** {@code source} is null without {@code @EnableCaching}. */
    public ResultAdvisor(CacheOperationSource source) {
        this.source = source;
        setAdvice((MethodInterceptor) ResultAdvisor::invoke);
    }

    @Override
    public ClassFilter getClassFilter() {
        return type -> source != null && source.isCandidateClass(type) && !CacheManager.class.isAssignableFrom(type);
    }

    @Override
    public boolean matches(Method method, Class<?> type) {
        Collection<CacheOperation> own = source.getCacheOperations(method, type);
        return own != null && own.stream().anyMatch(operation -> !(operation instanceof CacheableOperation));
    }

    private static Writes writesOf(Call call, Method method) {
        return call != null
                        && call.writes != null
                        && call.writes.method.equals(BridgeMethodResolver.findBridgedMethod(method))
                ? call.writes
                : null;
    }

    private static Object invoke(MethodInvocation invocation) throws Throwable {
        Object result = invocation.proceed();
        Method method = invocation.getMethod();
        if (result instanceof Mono<?> mono) {
            return Mono.deferContextual(context -> announcing(mono, context, method));
        }
        Writes writes = writesOf(Call.running(), method);
        if (writes != null && !AsyncResults.isAsync(method)) {
            writes.noteResult(ObjectUtils.unwrapOptional(result));
        }
        return result;
    }

    private static Mono<?> announcing(Mono<?> result, ContextView context, Method method) {
        Call call = context.getOrDefault(Call.class, null);
        Writes writes = writesOf(call, method);
        Transaction transaction = writes == null ? null : ReactiveTransactions.in(context);
        if (transaction == null || transaction.unit == call.unit()) {
            return result;
        }
        writes.hasBegun(transaction.unit);
        return result.singleOptional()
                .delayUntil(value -> {
                    writes.noteResult(value.orElse(null));
                    return Mono.fromFuture(Waits.offItsThread(writes.announce(transaction.unit)), true);
                })
                .flatMap(Mono::justOrEmpty);
    }
}
