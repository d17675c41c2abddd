package cacheguard.spring.internal.work;

import cacheguard.internal.cache.RequestScope;
import cacheguard.spring.internal.proxy.Reflection;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationHandler;
import io.micrometer.observation.ObservationRegistry;
import java.util.Arrays;
import java.util.Optional;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.scheduling.annotation.AsyncAnnotationAdvisor;
import org.springframework.scheduling.annotation.ScheduledAnnotationBeanPostProcessor;
import org.springframework.scheduling.config.ScheduledTaskRegistrar;
import org.springframework.scheduling.support.ScheduledTaskObservationContext;

/**
 * Makes a task of each run of an {@code @Async} or {@code @Scheduled} method. It leaves the executors alone, since an
 * application may look at what they have queued.
 */
public final class Tasks implements BeanPostProcessor {
    private static final MethodInterceptor AS_A_TASK = invocation -> {
        try (RequestScope scope = Requests.beginTask()) {
            return invocation.proceed();
        }
    };

    /** Spring observes each scheduled run, on that run's thread. */
    private static final class ScheduledRuns implements ObservationHandler<Observation.Context> {
        @Override
        public boolean supportsContext(Observation.Context context) {
            return context instanceof ScheduledTaskObservationContext;
        }

        @Override
        public void onStart(Observation.Context context) {
            // A reactive one may end on another thread.
            if (((ScheduledTaskObservationContext) context).getMethod().getReturnType() == void.class) {
                context.put(RequestScope.class, Requests.beginTask());
            }
        }

        @Override
        public void onStop(Observation.Context context) {
            Optional.ofNullable(context.<RequestScope>get(RequestScope.class)).ifPresent(RequestScope::close);
        }
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof ObservationRegistry registry) {
            registry.observationConfig().observationHandler(new ScheduledRuns());
        } else if (bean instanceof Advised advised && !advised.isFrozen()) {
            Arrays.stream(advised.getAdvisors())
                    .filter(AsyncAnnotationAdvisor.class::isInstance)
                    .findFirst()
                    .ifPresent(async -> advised.addAdvisor(
                            advised.indexOf(async) + 1,
                            new DefaultPointcutAdvisor(((AsyncAnnotationAdvisor) async).getPointcut(), AS_A_TASK)));
        }
        return bean;
    }

    /** Before its tasks are scheduled. Actuator then gives it the application's registry instead. */
    public static void follow(ScheduledAnnotationBeanPostProcessor scheduling) {
        ObservationRegistry registry = ObservationRegistry.create();
        registry.observationConfig().observationHandler(new ScheduledRuns());
        if (Reflection.field(scheduling, "registrar") instanceof ScheduledTaskRegistrar registrar) {
            registrar.setObservationRegistry(registry);
        }
    }
}
