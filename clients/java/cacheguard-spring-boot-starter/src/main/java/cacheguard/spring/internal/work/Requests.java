package cacheguard.spring.internal.work;

import cacheguard.internal.cache.RequestScope;
import cacheguard.spring.internal.proxy.Reflection;
import java.lang.reflect.Method;
import java.util.Set;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.core.task.TaskDecorator;
import org.springframework.scheduling.concurrent.SimpleAsyncTaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ReflectionUtils;

/** Marks where a request or a task begins and ends. */
public final class Requests {
    /** A subclass may depend on the types of its tasks, as a priority queue does. */
    private static final Set<Class<?>> EXECUTORS = Set.of(
            ThreadPoolTaskExecutor.class,
            ThreadPoolTaskScheduler.class,
            SimpleAsyncTaskExecutor.class,
            SimpleAsyncTaskScheduler.class);

    private Requests() {}

    /** A transaction binds its connection to the thread, and open-in-view its session. */
    public static boolean holdsConnection() {
        return TransactionSynchronizationManager.isActualTransactionActive()
                || !TransactionSynchronizationManager.getResourceMap().isEmpty();
    }

    static RequestScope beginTask() {
        return new RequestScope(Requests::holdsConnection, true);
    }

    /** Does nothing unless {@code bean} is one of Spring's executors, which run {@code @Async} and {@code @Scheduled}. */
    public static void followTasksOf(Object bean) {
        Method setter = EXECUTORS.contains(bean.getClass())
                ? ReflectionUtils.findMethod(bean.getClass(), "setTaskDecorator", TaskDecorator.class)
                : null;
        if (setter == null) {
            return;
        }
        TaskDecorator own = (TaskDecorator) Reflection.field(bean, "taskDecorator");
        Reflection.call(bean, setter, (TaskDecorator) task -> {
            Runnable decorated = own == null ? task : own.decorate(task);
            return () -> {
                try (RequestScope scope = beginTask()) {
                    decorated.run();
                }
            };
        });
    }
}
