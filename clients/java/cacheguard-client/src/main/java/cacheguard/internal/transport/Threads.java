package cacheguard.internal.transport;

import cacheguard.OutageException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;

/** The library's own threads. They are daemons, so a hung loader can't keep the process alive. */
public final class Threads implements Executor, AutoCloseable {
    private static final String TIMER = "cacheguard-timer";

    private final ExecutorService workers = Executors.newCachedThreadPool(daemons("cacheguard-worker"));
    private final ScheduledThreadPoolExecutor timer =
            new ScheduledThreadPoolExecutor(1, daemons(TIMER), new ScheduledThreadPoolExecutor.DiscardPolicy());

    public Threads() {
        timer.setRemoveOnCancelPolicy(true);
    }

    public static ThreadFactory daemons(String name) {
        return task -> {
            Thread thread = new Thread(task, name);
            thread.setDaemon(true);
            return thread;
        };
    }

    /** Whether this is the thread that runs timed tasks, which mustn't block. */
    public static boolean isTimer() {
        return Thread.currentThread().getName().equals(TIMER);
    }

    /** After closing, a task runs on the caller's thread, so that whoever waits for it gets an answer. */
    @Override
    public void execute(Runnable task) {
        try {
            workers.execute(task);
        } catch (RejectedExecutionException closed) {
            task.run();
        }
    }

    /** The task must not block. */
    public Future<?> after(long millis, Runnable task) {
        return timer.schedule(task, millis, TimeUnit.MILLISECONDS);
    }

    /** The task must not block. */
    public Future<?> every(long millis, Runnable task) {
        Runnable guarded = () -> {
            try {
                task.run();
            } catch (RuntimeException error) {
                Log.warn("A periodic task failed", error);
            }
        };
        return timer.scheduleWithFixedDelay(guarded, millis, Math.max(1, millis), TimeUnit.MILLISECONDS);
    }

    /** Fails it with an outage unless it completes in time. */
    <T> CompletableFuture<T> within(CompletableFuture<T> future, Duration time) {
        if (!future.isDone()) {
            Future<?> deadline =
                    after(Futures.nanos(time) / 1_000_000, () -> future.completeExceptionally(Errors.silence()));
            future.whenComplete((value, error) -> deadline.cancel(false));
        }
        return future;
    }

    public CompletableFuture<Void> pause(long millis) {
        CompletableFuture<Void> over = new CompletableFuture<>();
        after(millis, () -> over.complete(null));
        return timer.isShutdown() ? CompletableFuture.failedFuture(OutageException.closed()) : over;
    }

    /** Pauses and deadlines that are under way still end. */
    @Override
    public void close() {
        timer.shutdown();
        workers.shutdown();
    }
}
