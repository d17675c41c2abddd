package cacheguard.testing;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BrokenBarrierException;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.TimeUnit;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;

public final class Waits {
    /** Far longer than anything takes on a busy machine: running out of it means a hang. */
    private static final long PATIENCE_SECONDS = 60;

    private Waits() {}

    /** A condition that throws doesn't hold yet. */
    public static void waitUntil(String what, Callable<Boolean> condition) {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        Exception last = null;
        while (System.nanoTime() - deadline < 0) {
            try {
                if (condition.call()) {
                    return;
                }
            } catch (Exception error) {
                last = error;
            }
            work(5);
        }
        throw new AssertionError("timed out waiting until " + what, last);
    }

    /** Stands for a query. */
    public static void work(long ms) {
        try {
            Thread.sleep(ms);
        } catch (InterruptedException interrupt) {
            throw new IllegalStateException(interrupt);
        }
    }

    public static void meet(CyclicBarrier others) {
        try {
            others.await();
        } catch (InterruptedException | BrokenBarrierException error) {
            throw new IllegalStateException(error);
        }
    }

    /** On a thread of its own. */
    public static <T> CompletableFuture<T> start(Supplier<T> task) {
        return CompletableFuture.supplyAsync(task, step -> new Thread(step).start());
    }

    public static <T> List<CompletableFuture<T>> startMany(int count, IntFunction<T> task) {
        return IntStream.range(0, count)
                .mapToObj(number -> start(() -> task.apply(number)))
                .toList();
    }

    public static <T> List<T> results(List<CompletableFuture<T>> futures) {
        return futures.stream().map(CompletableFuture::join).toList();
    }

    /** Below the range from which the system picks ports, so that no connection takes it meanwhile. */
    public static int freePort() {
        while (true) {
            int port = 10_000 + new Random().nextInt(20_000);
            try (ServerSocket socket = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
                return port;
            } catch (IOException taken) {
                work(1);
            }
        }
    }
}
