package cacheguard.internal.cache;

import cacheguard.internal.transport.Futures;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * Runs the steps of an asynchronous call on the thread that waits for it. So the blocking methods share the
 * asynchronous ones' code, and a loader still runs with its caller's transaction and thread-locals.
 */
public final class CallingThread implements Executor {
    private final BlockingQueue<Runnable> steps = new LinkedBlockingQueue<>();
    private final Executor afterwards;
    private boolean hasLeft;

    public CallingThread(Executor afterwards) {
        this.afterwards = afterwards;
    }

    @Override
    public void execute(Runnable step) {
        synchronized (this) {
            if (!hasLeft) {
                steps.add(step);
                return;
            }
        }
        afterwards.execute(step);
    }

    /** An interrupt cancels the call, stays pending, and is thrown as a {@link CancellationException}. */
    public <T> T await(CompletableFuture<T> call) {
        Thread self = Thread.currentThread();
        call.whenComplete((value, error) -> {
            if (Thread.currentThread() != self) {
                steps.add(() -> {});
            }
        });
        try {
            while (!call.isDone()) {
                steps.take().run();
            }
        } catch (InterruptedException interrupt) {
            self.interrupt();
            call.cancel(false);
        } finally {
            synchronized (this) {
                hasLeft = true;
            }
            // They may hold a lease that must be given back.
            steps.forEach(afterwards::execute);
        }
        return Futures.join(call);
    }
}
