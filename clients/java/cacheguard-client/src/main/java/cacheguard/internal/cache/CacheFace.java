package cacheguard.internal.cache;

import cacheguard.BatchLoader;
import cacheguard.CacheStats;
import cacheguard.Delivery;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.Loader;
import cacheguard.Page;
import cacheguard.ReadStatus;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.function.UnaryOperator;

/** A cache as its users see it. */
public final class CacheFace<V> implements GuardedCache<V> {
    public final CacheCore<V> core;

    public CacheFace(CacheCore<V> core) {
        this.core = core;
    }

    @Override
    public V get(String key, Loader<V> loader) {
        Lookup<V> local = core.findLocally(key);
        if (local != null) {
            return local.value();
        }
        CompletableFuture<V> result = new CompletableFuture<>();
        Ask ask = core.reader.start(core.ask(key, result));
        Lookup<V> hit = core.awaitHit(ask);
        if (hit != null) {
            return hit.value();
        }
        CallingThread thread = new CallingThread(core.client.threads);
        return thread.await(read(
                ask,
                result,
                context -> CompletableFuture.completedFuture(loader.load(context)),
                thread,
                core.options.background));
    }

    @Override
    public CompletableFuture<V> getAsync(String key, Loader<? extends CompletionStage<V>> loader) {
        Lookup<V> local = core.findLocally(key);
        return local != null
                ? CompletableFuture.completedFuture(local.value())
                : Futures.attempt(() -> {
                    CompletableFuture<V> result = new CompletableFuture<>();
                    return read(core.ask(key, result), result, loader, core.client.threads, inBackground());
                });
    }

    private UnaryOperator<Runnable> inBackground() {
        return Objects.requireNonNullElse(core.options.background, UnaryOperator.identity());
    }

    private CompletableFuture<V> read(
            Ask ask,
            CompletableFuture<V> result,
            Loader<? extends CompletionStage<V>> loader,
            Executor executor,
            UnaryOperator<Runnable> background) {
        String key = ask.key();
        BatchLoader<CompletionStage<Map<String, V>>> ofOne =
                keys -> loader.load(keys.get(key)).thenApply(row -> Collections.singletonMap(key, row));
        ReadCall<V, V> call = new ReadCall<>(core, result, executor, ofOne, background);
        CompletableFuture<V> value = core.lookUp(ask, executor)
                .thenCompose(lookup -> lookup.load() == null
                        ? CompletableFuture.completedFuture(lookup.value())
                        : CompletableFuture.supplyAsync(() -> call.finish(Map.of(key, lookup)), executor)
                                .thenCompose(rows -> rows)
                                .thenApply(rows -> rows.get(key)));
        return deliver(value, call.result, executor);
    }

    /** A result that is there already was made on the executor, but an error can come from anywhere. */
    private static <T> CompletableFuture<T> deliver(
            CompletableFuture<T> from, CompletableFuture<T> to, Executor executor) {
        from.whenComplete((value, error) -> {
            if (error == null) {
                to.complete(value);
            } else {
                executor.execute(() -> to.completeExceptionally(Futures.cause(error)));
            }
        });
        return to;
    }

    @Override
    public Page<V> getAll(Collection<String> keys, BatchLoader<Map<String, V>> loader) {
        CallingThread thread = new CallingThread(core.client.threads);
        return thread.await(readAll(
                keys,
                missing -> CompletableFuture.completedFuture(loader.load(missing)),
                thread,
                core.options.background));
    }

    @Override
    public CompletableFuture<Page<V>> getAllAsync(
            Collection<String> keys, BatchLoader<? extends CompletionStage<Map<String, V>>> loader) {
        return Futures.attempt(() -> readAll(keys, loader, core.client.threads, inBackground()));
    }

    private CompletableFuture<Page<V>> readAll(
            Collection<String> keys,
            BatchLoader<? extends CompletionStage<Map<String, V>>> loader,
            Executor executor,
            UnaryOperator<Runnable> background) {
        ReadCall<V, Page<V>> call = new ReadCall<>(core, new CompletableFuture<>(), executor, loader, background);
        return deliver(new PageRead<>(core, call).run(keys), call.result, executor);
    }

    @Override
    public Lookup<V> peek(String key) {
        Lookup<V> local = core.findLocally(key);
        return local != null ? local : peeked(key, Futures.join(peekBytes(key)));
    }

    @Override
    public CompletableFuture<Lookup<V>> peekAsync(String key) {
        return offNetty(peekBytes(key)).thenApply(reply -> peeked(key, reply));
    }

    private CompletableFuture<Reply> peekBytes(String key) {
        Unit unit = Unit.current();
        Reply own = unit == null ? null : unit.answer(core.client, key, true);
        if (own != null) {
            return CompletableFuture.completedFuture(own);
        }
        return core.reader.peek(key).exceptionally(error -> {
            if (!core.reader.loadsDespite(error)) {
                throw Futures.rethrow(error);
            }
            return Load.EACH_FOR_ITSELF;
        });
    }

    private Lookup<V> peeked(String key, Reply reply) {
        Lookup<V> found = reply.isFresh() ? core.tryDecode(key, reply) : null;
        if (found == null) {
            core.stats.countRead(ReadStatus.MISS);
        }
        return found != null ? found : Lookup.miss();
    }

    @Override
    public Delivery put(String key, V value) {
        return put(key, value, null, List.of());
    }

    @Override
    public Delivery put(String key, V value, Duration ttl, Collection<String> tags) {
        return Futures.join(write(key, value, ttl, tags));
    }

    @Override
    public CompletableFuture<Delivery> putAsync(String key, V value, Duration ttl, Collection<String> tags) {
        return offNetty(Futures.attempt(() -> write(key, value, ttl, tags)));
    }

    private CompletableFuture<Delivery> write(String key, V value, Duration ttl, Collection<String> tags) {
        tags.forEach(Checks::tag);
        Reply row = Reply.ofRow(core.storage.encode(key, value), tags);
        return core.put(
                Unit.current(),
                Timing.NOW,
                key,
                new Put(core.storage, row, new Life(ttl == null ? null : Checks.positive("ttl", ttl)), false, false));
    }

    @Override
    public boolean putIfAbsent(String key, V value, Duration ttl) {
        byte[] bytes = core.storage.encode(key, Objects.requireNonNull(value, "value"));
        Optional.ofNullable(Unit.current()).ifPresent(Unit::noteWrite);
        core.client.invalidator.dropRepeat(key);
        Request write = core.storage.writeOf(key, bytes, ttl, true, List.of()).with("NX");
        if (Futures.join(core.reader.whenCurrent(key, () -> core.client.router.send(write)))
                        .get(0)
                != null) {
            return true;
        }
        // A plain command takes a lease or a stale value for a missing key, but a null too.
        Request plain = Request.on("SET", key).with(bytes, "NX");
        Optional.ofNullable(ttl == null ? core.options.ttl : ttl).ifPresent(it -> plain.with("PX", Checks.millis(it)));
        return !Futures.join(core.reader.peek(key)).isFresh()
                && Futures.join(core.client.router.send(plain)).get(0) != null;
    }

    @Override
    public CompletableFuture<Boolean> touchAsync(String key, Duration ttl) {
        Request touch =
                Request.on("CACHE.EXPIREJ", key).with("PX", Checks.millis(Checks.positive("ttl", ttl)), "JITTER", 0);
        return offNetty(core.client.router.send(touch).thenApply(reply -> reply.get(0) != null));
    }

    @Override
    public Delivery invalidate(String... keys) {
        return Futures.join(Unit.invalidate(core.client, List.of(keys), invalidation(), core.options.onOutage));
    }

    @Override
    public Delivery invalidateTag(String tag) {
        return Futures.join(Unit.invalidateBroadly(() -> core.client.invalidator.tag(tag, invalidation())));
    }

    @Override
    public Invalidation invalidation() {
        return core.options.invalidation;
    }

    @Override
    public CacheStats stats() {
        return core.stats;
    }

    private <T> CompletableFuture<T> offNetty(CompletableFuture<T> future) {
        return core.client.offNetty(future);
    }
}
