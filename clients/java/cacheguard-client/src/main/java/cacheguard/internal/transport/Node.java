package cacheguard.internal.transport;

import cacheguard.OutageException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.codec.StringCodec;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;

/**
 * The connections to one server: one that all share, one under {@code CLIENT TRACKING}, and one for each blocked call.
 * Once the server has gone silent, calls fail at once until it answers a probe. A refused connection costs its caller
 * no time, so after that every call tries for itself.
 */
final class Node implements Router.Primary {
    private static final long RECONNECT_NANOS = TimeUnit.MILLISECONDS.toNanos(200);
    private static final long IDLE_NANOS = TimeUnit.SECONDS.toNanos(60);

    /** Which connection a request takes. */
    enum Way {
        SHARED,
        TRACKED,
        BLOCKING
    }

    private final Supplier<StatefulConnection<byte[], byte[]>> connector;
    /** Null outside a cluster. */
    private final Routing routing;

    private final Router.Settings settings;
    private final Set<Connection> all = ConcurrentHashMap.newKeySet();
    private final Deque<Connection> idle = new ConcurrentLinkedDeque<>();
    private final AtomicReference<CompletableFuture<Connection>> shared = new AtomicReference<>();
    private final AtomicReference<CompletableFuture<Connection>> tracked = new AtomicReference<>();
    private final AtomicBoolean isProbing = new AtomicBoolean();
    /** Why calls fail at once, or null. */
    private volatile OutageException refusal;

    private long lastDemotionNanos = System.nanoTime() - RECONNECT_NANOS;
    private volatile boolean isRetired;
    private volatile boolean refusesTracking;

    Node(Supplier<StatefulConnection<byte[], byte[]>> connector, Routing routing, Router.Settings settings) {
        this.connector = connector;
        this.routing = routing;
        this.settings = settings;
    }

    /** The end of {@code caller} cuts a blocked command short. */
    CompletableFuture<List<Object>> send(Request request, Way way, CompletableFuture<?> caller) {
        OutageException known = refusal;
        if (known != null) {
            return CompletableFuture.failedFuture(new OutageException(known.getMessage(), known));
        } else if (way == Way.TRACKED && refusesTracking) {
            return CompletableFuture.completedFuture(null);
        } else if (way != Way.BLOCKING) {
            return current(way == Way.SHARED ? shared : tracked).thenCompose(it -> it.send(request));
        }
        // A blocked connection is silent anyway, so only the shared one can show that the server has gone.
        current(shared);
        return borrow().thenCompose(connection -> {
            CompletableFuture<List<Object>> reply = connection.send(request);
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
        return open(connector);
    }

    private CompletableFuture<Connection> current(AtomicReference<CompletableFuture<Connection>> place) {
        while (true) {
            CompletableFuture<Connection> known = place.get();
            if (known != null && (!known.isDone() || established(known) != null)) {
                return known;
            }
            CompletableFuture<Connection> next = new CompletableFuture<>();
            if (place.compareAndSet(known, next)) {
                Futures.forward(place == tracked ? open(connector).thenCompose(this::track) : openShared(), next);
                return next;
            }
        }
    }

    private static Connection established(CompletableFuture<Connection> future) {
        Connection connection = future == null || future.isCompletedExceptionally() ? null : future.getNow(null);
        return connection == null || connection.isClosed() ? null : connection;
    }

    private CompletableFuture<Connection> openShared() {
        return open(
                routing == null
                        ? connector
                        : () -> {
                            // The cluster client would log a warning for each call that finds the node down.
                            connector.get().closeAsync();
                            return routing.open();
                        });
    }

    private CompletableFuture<Connection> open(Supplier<StatefulConnection<byte[], byte[]>> socket) {
        CompletableFuture<Connection> opened = settings.threads().within(new CompletableFuture<>(), settings.timeout());
        settings.threads().execute(() -> {
            try {
                Connection connection = new Connection(socket.get());
                all.add(connection);
                connection.whenClosed(() -> all.remove(connection));
                if (!opened.complete(connection) || isRetired) {
                    connection.close("it is no longer needed");
                }
            } catch (RuntimeException error) {
                opened.completeExceptionally(Lettuce.explained(error));
            }
        });
        return opened.whenComplete((connection, error) -> {
            if (error != null && error.getCause() instanceof TimeoutException) {
                refuse();
            }
        });
    }

    private CompletableFuture<Connection> track(Connection connection) {
        // The server forgets what a lost connection was tracking.
        connection.whenClosed(() -> settings.onChange().accept(null));
        connection.onPush(message -> {
            if (!message.getType().equals("invalidate")) {
                return;
            }
            if (message.getContent(StringCodec.UTF8::decodeKey).get(1) instanceof List<?> keys) {
                keys.forEach(key -> settings.onChange().accept((String) key));
            } else {
                settings.onChange().accept(null);
            }
        });
        // A server without RESP3 would accept the second command, and then send nothing.
        CompletableFuture<?> begun = connection
                .send(Request.keyless("HELLO").with(3))
                .thenCompose(reply -> connection.send(Request.keyless("CLIENT").with("TRACKING", "ON")));
        return settings.threads().within(begun, settings.timeout()).handle((reply, error) -> {
            if (error == null) {
                return connection;
            }
            refusesTracking = !(Futures.cause(error) instanceof OutageException);
            if (refusesTracking) {
                Log.warn("The local level is off, since CLIENT TRACKING failed", error);
            }
            connection.close("tracking was refused");
            throw Futures.rethrow(error);
        });
    }

    /** Runs several times a second. */
    void watch() {
        long timeout = Futures.nanos(settings.timeout());
        for (Connection connection : Arrays.asList(established(shared.get()), established(tracked.get()))) {
            if (connection != null && connection.isSilentFor(timeout)) {
                refuse();
            } else if (connection != null && connection.isIdleFor(timeout / 2)) {
                connection.send(Request.keyless("PING"));
            }
        }
        Connection oldest = idle.peekLast();
        if (oldest != null && oldest.isIdleFor(IDLE_NANOS) && idle.removeLastOccurrence(oldest)) {
            oldest.close("it was idle");
        }
        if (refusal != null && !isProbing.getAndSet(true)) {
            openShared().whenComplete((connection, error) -> {
                if (connection != null) {
                    shared.set(CompletableFuture.completedFuture(connection));
                }
                // Callers can meet any other error themselves, without waiting.
                if (error == null || !(Futures.cause(error).getCause() instanceof TimeoutException)) {
                    serveAgain();
                }
                isProbing.set(false);
            });
        }
    }

    private synchronized void serveAgain() {
        refusal = isRetired ? refusal : null;
    }

    private void refuse() {
        synchronized (this) {
            refusal = isRetired ? refusal : Errors.silence();
        }
        disconnect(Errors.silence().getMessage());
    }

    /**
     * The next call connects again, since the name may stand for the new primary by now. Many calls learn of it at
     * once.
     */
    synchronized void disconnectFromReplica() {
        if (System.nanoTime() - lastDemotionNanos > RECONNECT_NANOS) {
            lastDemotionNanos = System.nanoTime();
            disconnect("the server has become a replica");
        }
    }

    private void disconnect(String reason) {
        List.copyOf(all).forEach(connection -> connection.close(reason));
    }

    /** A command that is under way may have run, so it fails as if its connection were lost. */
    void retire(OutageException reason) {
        synchronized (this) {
            isRetired = true;
            refusal = reason;
        }
        if (routing != null) {
            Lettuce.shutDown(routing);
        }
        disconnect(reason.getMessage());
    }
}
