package cacheguard.spring.internal.work;

import cacheguard.OutageException;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Log;
import cacheguard.internal.transport.Threads;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** For the commands that Spring's own cache would not have sent, or not have waited for. */
public final class Waits {
    /** For what mustn't run on a Redis client's thread. In Reactor's pool it could queue behind its own caller. */
    public static final Executor WORKERS = Executors.newCachedThreadPool(Threads.daemons("cacheguard-spring"));

    private static final long LONGEST_MS = 1000;

    private Waits() {}

    /** Completes with the command, or after a second, while that goes on. It never fails. */
    public static CompletableFuture<Void> brieflyFor(CompletableFuture<?> command) {
        return command.<Void>handle((result, error) -> {
                    if (error != null && !(Futures.cause(error) instanceof OutageException)) {
                        Log.warn("Could not update a cache", error);
                    }
                    return null;
                })
                .completeOnTimeout(null, LONGEST_MS, TimeUnit.MILLISECONDS);
    }

    public static <T> CompletableFuture<T> offItsThread(CompletableFuture<T> command) {
        return command.isDone() ? command : command.whenCompleteAsync((result, error) -> {}, WORKERS);
    }
}
