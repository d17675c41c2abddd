package cacheguard.spring;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.BeanFactoryAware;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.transaction.ConfigurableTransactionManager;

/** Puts cacheguard behind Spring's own beans, so that it takes whatever the application has set on them. */
final class Installer implements BeanPostProcessor, BeanFactoryAware, SmartInitializingSingleton, PriorityOrdered {
    private final List<ManagerCaches> installed = new CopyOnWriteArrayList<>();
    private BeanFactory beans;
    private volatile boolean isStarted;

    @Override
    public void setBeanFactory(BeanFactory factory) {
        beans = factory;
    }

    /** Other post-processors' dependencies can make Spring's interceptor early. */
    @Override
    public int getOrder() {
        return LOWEST_PRECEDENCE;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean.getClass() == CacheInterceptor.class) {
            return new ProtectingInterceptor((CacheInterceptor) bean, beans);
        }
        if (bean instanceof ConfigurableTransactionManager transactions) {
            transactions.addListener(ThreadTransactions.WITHIN_METHODS);
        }
        if (bean instanceof CacheGate gate) {
            gate.startWith(() -> beans.getBeanProvider(CacheManager.class).stream()
                    .filter(ProtectedManager.class::isInstance)
                    .forEach(manager -> manager.getCache(gate.cacheName())));
        }
        return bean instanceof RedisCacheManager manager && !(bean instanceof ProtectedManager)
                ? guard(manager, name)
                : bean;
    }

    /** A proxy of the manager's own class, so that it can still be injected as that. */
    private Object guard(RedisCacheManager manager, String name) {
        String obstacle = Obstacles.of(manager);
        if (obstacle != null) {
            ManagerCaches.warn(name, obstacle);
            return manager;
        }
        ManagerCaches caches = new ManagerCaches(name, manager, beans);
        installed.add(caches);
        if (isStarted) {
            caches.start();
        }
        ProxyFactory proxy = new ProxyFactory(manager);
        proxy.setProxyTargetClass(true);
        proxy.addInterface(ProtectedManager.class);
        proxy.addAdvice((MethodInterceptor) call -> switch (call.getMethod().getName()) {
            case "getCache" -> caches.get((String) call.getArguments()[0]);
            case "managerCaches" -> caches;
            default -> call.proceed();
        });
        // Each hit passes through it, and a frozen one needn't look its advice up.
        proxy.setFrozen(true);
        return proxy.getProxy(((ConfigurableBeanFactory) beans).getBeanClassLoader());
    }

    @Override
    public void afterSingletonsInstantiated() {
        isStarted = true;
        installed.forEach(ManagerCaches::start);
    }
}
