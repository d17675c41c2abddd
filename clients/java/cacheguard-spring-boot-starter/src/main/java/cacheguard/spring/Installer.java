package cacheguard.spring;

import cacheguard.spring.internal.cache.ProtectingInterceptor;
import cacheguard.spring.internal.cache.Protections;
import cacheguard.spring.internal.cache.TransactionsWithin;
import cacheguard.spring.internal.redis.Servers;
import cacheguard.spring.internal.work.Tasks;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.beans.factory.config.SmartInstantiationAwareBeanPostProcessor;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.PriorityOrdered;
import org.springframework.core.env.Environment;
import org.springframework.scheduling.annotation.ScheduledAnnotationBeanPostProcessor;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionExecutionListener;

/** Puts cacheguard around and under the application's own beans, all of whose code still runs. */
final class Installer
        implements SmartInstantiationAwareBeanPostProcessor,
                SmartInitializingSingleton,
                PriorityOrdered,
                AutoCloseable {
    final Protections protections;
    final Report report;

    private final ConfigurableListableBeanFactory beans;
    private final Settings settings;
    /** Those that are in a cycle. Others have them already, so nothing can take their place. */
    private final Set<String> givenOutEarly = ConcurrentHashMap.newKeySet();

    Installer(ConfigurableListableBeanFactory beans, Environment environment) {
        this.beans = beans;
        settings = new Settings(beans, environment);
        protections = new Protections(new Servers(settings::ofServers), settings);
        report = new Report(beans, protections);
    }

    /** Other post-processors' dependencies can make Spring's interceptor early. */
    @Override
    public int getOrder() {
        return LOWEST_PRECEDENCE;
    }

    @Override
    public Object getEarlyBeanReference(Object bean, String name) {
        givenOutEarly.add(name);
        return bean;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof ConfigurableTransactionManager transactions && bean instanceof PlatformTransactionManager) {
            List<TransactionExecutionListener> listeners =
                    new ArrayList<>(transactions.getTransactionExecutionListeners());
            listeners.add(new TransactionsWithin());
            transactions.setTransactionExecutionListeners(listeners);
        }
        if (bean instanceof CacheGate gate) {
            gate.startWith(() -> {
                beans.getBeanProvider(CacheManager.class).forEach(Objects::requireNonNull);
                protections.start(gate.cacheName());
            });
        }
        Object replacement = bean.getClass() == CacheInterceptor.class
                ? new ProtectingInterceptor((CacheInterceptor) bean, beans, protections)
                : protections.overlay(bean, name);
        return givenOutEarly.contains(name) ? bean : replacement;
    }

    @Override
    public void afterSingletonsInstantiated() {
        settings.check();
        beans.getBeansOfType(ScheduledAnnotationBeanPostProcessor.class, false, false)
                .values()
                .forEach(Tasks::follow);
        beans.getBeanProvider(CacheGate.class).forEach(CacheGate::startNow);
        protections.startKnown();
        settings.bindMetrics();
        report.log();
    }

    @Override
    public void close() {
        protections.servers.close();
    }
}
