package cacheguard.internal.client;

import cacheguard.Delivery;
import cacheguard.OutageException;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Log;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import cacheguard.internal.transport.Threads;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** The invalidations that Redis was down for. They are sent when it is back, before any read that they bear on. */
public final class Outbox {
    private static final long RETRY_MS = 100;

    /** A write that is safe to repeat. */
    interface Letter {
        CompletableFuture<?> send();

        /** Whether, until it is sent, this key on this node may hold an old value. */
        boolean outdates(String key, Primary node);

        /** For one that goes to every primary. */
        default boolean hasReached(Primary node) {
            return false;
        }
    }

    /** Compared by identity, so that sending one doesn't remove an equal one that was queued meanwhile. */
    private static final class Queued {
        final Letter letter;
        private CompletableFuture<?> sending;

        Queued(Letter letter) {
            this.letter = letter;
        }
    }

    private final Map<Letter, Queued> queue = new ConcurrentHashMap<>();
    /** So that a read of a healthy shard doesn't go through all that waits for another. */
    private final Map<Primary, Set<Queued>> owed = new HashMap<>();

    private final Router router;
    private final int capacity;

    Outbox(Router router, Threads threads, int capacity) {
        this.router = router;
        this.capacity = capacity;
        threads.every(RETRY_MS, this::sendAll);
    }

    public int size() {
        return queue.size();
    }

    CompletableFuture<Delivery> post(Letter letter) {
        return letter.send()
                .handle((done, error) -> error == null ? Delivery.SENT : keep(letter, Futures.cause(error)));
    }

    Delivery keep(Letter letter, Throwable error) {
        if (!(error instanceof OutageException)) {
            throw Futures.rethrow(error);
        }
        if (queue.size() >= capacity && !queue.containsKey(letter)) {
            throw new OutageException(
                    "Redis is down and " + capacity + " invalidations wait already, so this one is lost", error);
        }
        Queued queued = new Queued(letter);
        synchronized (owed) {
            queue.put(letter, queued);
            owed.values().forEach(each -> each.add(queued));
        }
        return Delivery.QUEUED;
    }

    /** Fails if something that bears on the key still can't be sent. */
    public CompletableFuture<?> sendFor(String key) {
        return router.primaryOf(key)
                .thenCompose(node -> CompletableFuture.allOf(owedTo(node).stream()
                        .filter(queued -> queued.letter.outdates(key, node))
                        // One for a tag can have reached this node, though not every node.
                        .map(queued -> send(queued).exceptionally(error -> {
                            if (queued.letter.outdates(key, node)) {
                                throw Futures.rethrow(error);
                            }
                            return null;
                        }))
                        .toArray(CompletableFuture<?>[]::new)));
    }

    private List<Queued> owedTo(Primary node) {
        synchronized (owed) {
            Set<Queued> own = owed.computeIfAbsent(node, it -> new LinkedHashSet<>(queue.values()));
            own.removeIf(queued -> queue.get(queued.letter) != queued || queued.letter.hasReached(node));
            return List.copyOf(own);
        }
    }

    CompletableFuture<Void> sendAll() {
        if (queue.isEmpty()) {
            synchronized (owed) {
                owed.clear();
            }
        }
        return CompletableFuture.allOf(queue.values().stream().map(this::send).toArray(CompletableFuture<?>[]::new));
    }

    private CompletableFuture<?> send(Queued queued) {
        CompletableFuture<Object> sending = new CompletableFuture<>();
        synchronized (queued) {
            if (queued.sending != null && !queued.sending.isCompletedExceptionally()) {
                return queued.sending;
            }
            queued.sending = sending;
        }
        queued.letter.send().whenComplete((done, error) -> {
            if (Futures.cause(error) instanceof OutageException outage) {
                sending.completeExceptionally(outage);
                return;
            }
            if (error != null) {
                Log.warn("Redis refused an invalidation that was queued", error);
            }
            queue.remove(queued.letter, queued);
            sending.complete(null);
        });
        return sending;
    }
}
