package cacheguard.transport;

import cacheguard.OutageException;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.StringCodec;
import java.time.Duration;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * The connections to one server: one that all share, one under {@code CLIENT TRACKING}, and one for each blocked call.
 * Once the server has failed to answer, calls fail at once until a connection made in the background works.
 */
public final class Node {
    private static final long RECONNECT_NANOS = TimeUnit.MILLISECONDS.toNanos(200);
    private static final long IDLE_NANOS = TimeUnit.SECONDS.toNanos(60);

    /** Which connection a request takes. */
    public enum Way {
        SHARED,
        TRACKED,
        BLOCKING
    }

    /** What the nodes of one client share. {@code onChange} hears of a tracked key, or of null for all of them. */
    public record Settings(Threads threads, Duration timeout, Consumer<String> onChange) {}

    private final String name;
    private final Supplier<StatefulRedisConnection<byte[], byte[]>> connector;
    private final Settings settings;
    private final Set<Connection> all = ConcurrentHashMap.newKeySet();
    private final Deque<Connection> idle = new ConcurrentLinkedDeque<>();
    private final AtomicReference<CompletableFuture<Connection>> shared = new AtomicReference<>();
    private final AtomicReference<CompletableFuture<Connection>> tracked = new AtomicReference<>();
    private final AtomicBoolean isReconnecting = new AtomicBoolean();
    /** Why it counts as down, or null. */
    private volatile OutageException outage;

    private volatile long lastAttemptNanos;
    private long lastDemotionNanos = System.nanoTime() - RECONNECT_NANOS;
    private volatile boolean isClosed;

    Node(String name, Supplier<StatefulRedisConnection<byte[], byte[]>> connector, Settings settings) {
        this.name = name;
        this.connector = connector;
        this.settings = settings;
    }

    boolean isDown() {
        return outage != null;
    }

    CompletableFuture<List<Object>> send(Request request, Way way, boolean asking, CompletableFuture<?> caller) {
        OutageException known = outage;
        if (known != null) {
            return CompletableFuture.failedFuture(new OutageException(name + " is down", known));
        }
        if (way != Way.BLOCKING) {
            return current(way == Way.SHARED ? shared : tracked).thenCompose(it -> it.send(request, asking));
        }
        // A blocked connection is silent anyway, so only the shared one can show that the server has gone.
        current(shared);
        return borrow().thenCompose(connection -> {
            CompletableFuture<List<Object>> reply = connection.send(request, asking);
            AtomicBoolean isOver = new AtomicBoolean();
            caller.whenComplete((result, error) -> {
                if (!isOver.getAndSet(true)) {
                    connection.close("the caller has given up");
                }
            });
            return reply.whenComplete((result, error) -> {
                if (!isOver.getAndSet(true)) {
                    idle.push(connection);
                }
            });
        });
    }

    private CompletableFuture<Connection> borrow() {
        for (Connection connection = idle.poll(); connection != null; connection = idle.poll()) {
            if (!connection.isClosed()) {
                return CompletableFuture.completedFuture(connection);
            }
        }
        return open();
    }

    private CompletableFuture<Connection> current(AtomicReference<CompletableFuture<Connection>> place) {
        while (true) {
            CompletableFuture<Connection> known = place.get();
            if (known != null && (!known.isDone() || established(known) != null)) {
                return known;
            }
            CompletableFuture<Connection> next = new CompletableFuture<>();
            if (place.compareAndSet(known, next)) {
                Futures.forward(place == tracked ? open().thenCompose(this::track) : open(), next);
                next.exceptionally(error -> {
                    if (Futures.cause(error) instanceof OutageException failure) {
                        markDown(failure);
                    }
                    return null;
                });
                return next;
            }
        }
    }

    private static Connection established(CompletableFuture<Connection> future) {
        Connection connection = future == null || future.isCompletedExceptionally() ? null : future.getNow(null);
        return connection == null || connection.isClosed() ? null : connection;
    }

    private CompletableFuture<Connection> open() {
        CompletableFuture<Connection> opened = new CompletableFuture<>();
        Future<?> deadline = settings.threads.after(
                settings.timeout.toMillis(),
                () -> opened.completeExceptionally(new OutageException("connecting to " + name + " timed out", null)));
        settings.threads.execute(() -> {
            try {
                Connection connection = new Connection(connector.get());
                all.add(connection);
                connection.whenClosed(() -> all.remove(connection));
                if (!opened.complete(connection) || isClosed) {
                    connection.close("it is no longer needed");
                }
            } catch (RuntimeException error) {
                opened.completeExceptionally(new OutageException("can't connect to " + name, error));
            }
            deadline.cancel(false);
        });
        return opened;
    }

    private CompletableFuture<Connection> track(Connection connection) {
        // The server forgets what a lost connection was tracking.
        connection.whenClosed(() -> settings.onChange.accept(null));
        connection.onPush(message -> {
            if (!message.getType().equals("invalidate")) {
                return;
            }
            if (message.getContent(StringCodec.UTF8::decodeKey).get(1) instanceof List<?> keys) {
                keys.forEach(key -> settings.onChange.accept((String) key));
            } else {
                settings.onChange.accept(null);
            }
        });
        Future<?> deadline =
                settings.threads.after(settings.timeout.toMillis(), () -> connection.close("it is silent"));
        return connection
                .send(Request.keyless("CLIENT").with("TRACKING", "ON"), false)
                .whenComplete((reply, error) -> {
                    deadline.cancel(false);
                    if (error != null) {
                        connection.close("tracking was refused");
                    }
                })
                .thenApply(reply -> connection);
    }

    /** Runs several times a second. */
    void watch() {
        long timeout = Futures.nanos(settings.timeout);
        for (Connection connection : Arrays.asList(established(shared.get()), established(tracked.get()))) {
            if (connection != null && connection.isSilentFor(timeout)) {
                markDown(new OutageException(
                        name + " has not answered for " + settings.timeout.toMillis() + " ms", null));
            } else if (connection != null && connection.isIdleFor(timeout / 2)) {
                connection.send(Request.keyless("PING"), false);
            }
        }
        Connection oldest = idle.peekLast();
        if (oldest != null && oldest.isIdleFor(IDLE_NANOS) && idle.removeLastOccurrence(oldest)) {
            oldest.close("it was idle");
        }
        if (isDown() && System.nanoTime() - lastAttemptNanos > RECONNECT_NANOS && !isReconnecting.getAndSet(true)) {
            open().whenComplete((connection, error) -> {
                if (connection != null && !isClosed) {
                    shared.set(CompletableFuture.completedFuture(connection));
                    outage = null;
                }
                lastAttemptNanos = System.nanoTime();
                isReconnecting.set(false);
            });
        }
    }

    private void markDown(OutageException reason) {
        lastAttemptNanos = System.nanoTime();
        outage = reason;
        disconnect(reason.getMessage());
    }

    /** The next call connects again, which under Sentinel finds the present primary. Many calls learn of it at once. */
    synchronized void disconnectFromReplica() {
        if (System.nanoTime() - lastDemotionNanos > RECONNECT_NANOS) {
            lastDemotionNanos = System.nanoTime();
            disconnect(name + " is a replica");
        }
    }

    private void disconnect(String reason) {
        List.copyOf(all).forEach(connection -> connection.close(reason));
    }

    void close() {
        isClosed = true;
        markDown(OutageException.closed());
    }

    @Override
    public String toString() {
        return name;
    }
}
