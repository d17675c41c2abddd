package cacheguard.internal.client;

import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import cacheguard.internal.transport.Threads;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;

/**
 * Sends the last minute's invalidations again when a primary turns out to be another run. A replica that was promoted,
 * or a server that started from its snapshot, may never have had them.
 */
final class Repeats {
    private static final long KEPT_NANOS = TimeUnit.MINUTES.toNanos(1);
    private static final long CHECK_MS = 1000;

    private final Router router;
    private final Threads threads;
    private final int capacity;
    /** Oldest first. */
    private final Map<Object, Sent> recent = new LinkedHashMap<>();
    /** Those that have had the invalidations. */
    private final Set<String> runs = ConcurrentHashMap.newKeySet();

    private boolean isWatching;

    private record Sent(long nanos, Runnable again) {}

    Repeats(Router router, Threads threads, int capacity) {
        this.router = router;
        this.threads = threads;
        this.capacity = capacity;
    }

    /** {@code name} is a key as a string, or anything else for many keys. */
    synchronized void note(Object name, Runnable again) {
        recent.remove(name);
        recent.put(name, new Sent(System.nanoTime(), again));
        trim();
        if (!isWatching) {
            isWatching = true;
            runs.clear();
            threads.execute(() -> check(true));
        }
    }

    /** What was put since may be a code or a lock. */
    synchronized void drop(String key) {
        recent.remove(key);
    }

    private void trim() {
        Iterator<Sent> oldest = recent.values().iterator();
        while (oldest.hasNext() && (System.nanoTime() - oldest.next().nanos > KEPT_NANOS || recent.size() > capacity)) {
            oldest.remove();
        }
    }

    private void check(boolean isFirst) {
        router.layout()
                .thenCompose(layout -> CompletableFuture.allOf(layout.primaries().stream()
                        .map(node -> runOf(node)
                                .thenAcceptAsync(
                                        run -> {
                                            if (runs.add(run) && !isFirst) {
                                                repeatOn(node);
                                            }
                                        },
                                        threads))
                        .toArray(CompletableFuture<?>[]::new)))
                .whenComplete((done, error) -> checkLater());
    }

    private synchronized void checkLater() {
        trim();
        isWatching = !recent.isEmpty();
        if (isWatching) {
            threads.after(CHECK_MS, () -> check(false));
        }
    }

    private CompletableFuture<String> runOf(Primary node) {
        return router.sendTo(node, Request.keyless("CACHE.HELLO"))
                .thenApply(fields -> IntStream.iterate(0, at -> at < fields.size(), at -> at + 2)
                        .filter(at -> Request.text(fields.get(at)).equals("run"))
                        .mapToObj(at -> Request.text(fields.get(at + 1)))
                        .findFirst()
                        .orElseThrow());
    }

    private void repeatOn(Primary node) {
        List<Map.Entry<Object, Sent>> all;
        synchronized (this) {
            all = recent.entrySet().stream().map(Map.Entry::copyOf).toList();
        }
        for (Map.Entry<Object, Sent> each : all) {
            CompletableFuture<? extends Primary> owner = each.getKey() instanceof String key
                    ? router.primaryOf(key)
                    : CompletableFuture.completedFuture(node);
            owner.thenAccept(it -> {
                if (it.equals(node)) {
                    each.getValue().again.run();
                }
            });
        }
    }
}
