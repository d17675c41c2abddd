package cacheguard.internal.cache;

import cacheguard.BatchLoader;
import cacheguard.LoadContext;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Log;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.function.UnaryOperator;

/** One call that reads keys and loads those that it must. When it ends early, its leases go to the next waiters. */
final class ReadCall<V, R> {
    final CompletableFuture<R> result;

    private final CacheCore<V> cache;
    private final Executor executor;
    private final BatchLoader<? extends CompletionStage<Map<String, V>>> loader;
    /** Wraps a reload in its caller's context; null to reload within the call. */
    private final UnaryOperator<Runnable> background;

    ReadCall(
            CacheCore<V> cache,
            CompletableFuture<R> result,
            Executor executor,
            BatchLoader<? extends CompletionStage<Map<String, V>>> loader,
            UnaryOperator<Runnable> background) {
        this.cache = cache;
        this.result = result;
        this.executor = executor;
        this.loader = loader;
        this.background = background;
    }

    Executor executor() {
        return executor;
    }

    /** Loads whichever of them are this caller's to load, with one query, and gives every key's row. */
    CompletableFuture<Map<String, V>> finish(Map<String, Lookup<V>> lookups) {
        Map<String, V> rows = new HashMap<>();
        List<Load<V>> loads = new ArrayList<>();
        lookups.forEach((key, lookup) -> {
            rows.put(key, lookup.value());
            if (lookup.load() != null) {
                loads.add(lookup.load());
            }
        });
        boolean hasEveryValue = lookups.values().stream().allMatch(Lookup::hasValue);
        if (loads.isEmpty()) {
            return CompletableFuture.completedFuture(rows);
        }
        // A transaction's loader uses its connection, which another thread mustn't.
        if (hasEveryValue && background != null && loads.get(0).unit() == null) {
            cache.client.refreshes.start(
                    background, () -> load(loads, cache.client.threads), () -> loads.forEach(Load::cancel));
            return CompletableFuture.completedFuture(rows);
        }
        result.whenComplete((value, error) -> loads.forEach(Load::cancel));
        if (result.isDone()) {
            return CompletableFuture.completedFuture(rows);
        }
        return load(loads, executor).handle((loaded, error) -> {
            if (error == null) {
                rows.putAll(loaded);
            } else if (hasEveryValue) {
                Log.warn("A refresh failed, so the old value is served", Futures.cause(error));
            } else {
                throw Futures.rethrow(error);
            }
            return rows;
        });
    }

    private CompletableFuture<Map<String, V>> load(List<Load<V>> loads, Executor where) {
        Map<String, LoadContext> contexts = new LinkedHashMap<>();
        loads.forEach(load -> contexts.put(load.key(), load));
        loads.get(0).joinBatch(loads);
        CompletableFuture<Map<String, V>> query =
                loads.get(0).within(() -> Futures.attempt(() -> loader.load(Collections.unmodifiableMap(contexts))));
        return query.thenApply(rows -> Objects.requireNonNull(rows, "the loader gave null in place of a map"))
                .handle((rows, error) -> error == null ? store(loads, rows, where) : fail(loads, Futures.cause(error)))
                .thenCompose(stored -> stored);
    }

    private CompletableFuture<Map<String, V>> fail(List<Load<V>> loads, Throwable error) {
        CompletableFuture<?> ended =
                Futures.all(loads.stream().map(load -> load.fail(error)).toList());
        // An interrupted caller must get its error without waiting for anything.
        return Thread.currentThread().isInterrupted()
                ? CompletableFuture.failedFuture(error)
                : ended.thenCompose(done -> CompletableFuture.failedFuture(error));
    }

    /** A row that can't be encoded fails the call, but only once the others are stored. */
    private CompletableFuture<Map<String, V>> store(List<Load<V>> loads, Map<String, V> rows, Executor where) {
        return Futures.all(loads.stream()
                        .map(load -> load.complete(rows.get(load.key())))
                        .toList())
                .thenApplyAsync(
                        stored -> {
                            // The caller gets what later hits will, even from a codec that loses something.
                            Map<String, V> decoded = new HashMap<>();
                            for (int index = 0; index < loads.size(); index++) {
                                String key = loads.get(index).key();
                                decoded.put(
                                        key,
                                        stored.get(index) == null
                                                ? rows.get(key)
                                                : cache.storage.decode(key, stored.get(index)));
                            }
                            return decoded;
                        },
                        where);
    }
}
