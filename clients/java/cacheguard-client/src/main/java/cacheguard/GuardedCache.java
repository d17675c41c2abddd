package cacheguard;

import cacheguard.transport.Futures;
import cacheguard.transport.Request;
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

/**
 * Reads through Redis, so that of all the callers in all processes that miss a key, one queries. A null value means "no
 * such row", and is cached too.
 *
 * <p>Every read can throw {@link UnavailableException} and {@link OutageException}. An interrupt, or cancelling a
 * future, hands the load to the next waiter. Futures complete on the library's threads, never on Netty's.
 *
 * @param <V> the type of the values
 */
public final class GuardedCache<V> {
    private final CacheCore<V> core;

    GuardedCache(CacheCore<V> core) {
        this.core = core;
    }

    /** The key's value. If this caller is the one to load it, the loader runs on this thread. */
    public V get(String key, Loader<V> loader) {
        Lookup<V> local = core.findLocally(key);
        if (local != null) {
            return local.value();
        }
        CompletableFuture<V> result = new CompletableFuture<>();
        Ask ask = core.reader().start(core.ask(key, result));
        Lookup<V> hit = core.awaitHit(ask);
        if (hit != null) {
            return hit.value();
        }
        CallingThread thread = new CallingThread(core.threads());
        return thread.await(read(
                ask,
                result,
                context -> CompletableFuture.completedFuture(loader.load(context)),
                thread,
                core.options().background()));
    }

    /**
     * As {@link #get}. The loader is called on another thread, and an old value is given without waiting for its
     * reload.
     */
    public CompletableFuture<V> getAsync(String key, Loader<? extends CompletionStage<V>> loader) {
        Lookup<V> local = core.findLocally(key);
        return local != null
                ? CompletableFuture.completedFuture(local.value())
                : Futures.attempt(() -> {
                    CompletableFuture<V> result = new CompletableFuture<>();
                    return read(core.ask(key, result), result, loader, core.threads(), inBackground());
                });
    }

    private UnaryOperator<Runnable> inBackground() {
        return Objects.requireNonNullElse(core.options().background(), UnaryOperator.identity());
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

    /**
     * The values of several keys, with one query for those that this caller is to load. If it has to wait for others'
     * loads and inherits some, it calls the loader again.
     */
    public Page<V> getAll(Collection<String> keys, BatchLoader<Map<String, V>> loader) {
        CallingThread thread = new CallingThread(core.threads());
        return thread.await(readAll(
                keys,
                missing -> CompletableFuture.completedFuture(loader.load(missing)),
                thread,
                core.options().background()));
    }

    /** As {@link #getAll}, with the differences of {@link #getAsync}. */
    public CompletableFuture<Page<V>> getAllAsync(
            Collection<String> keys, BatchLoader<? extends CompletionStage<Map<String, V>>> loader) {
        return Futures.attempt(() -> readAll(keys, loader, core.threads(), inBackground()));
    }

    private CompletableFuture<Page<V>> readAll(
            Collection<String> keys,
            BatchLoader<? extends CompletionStage<Map<String, V>>> loader,
            Executor executor,
            UnaryOperator<Runnable> background) {
        ReadCall<V, Page<V>> call = new ReadCall<>(core, new CompletableFuture<>(), executor, loader, background);
        return deliver(new PageRead<>(core, call).run(keys), call.result, executor);
    }

    /** The first half of {@link #get}, for integrations. The caller must end any {@link Load} that it is given. */
    public Lookup<V> lookUp(String key) {
        Lookup<V> local = core.findLocally(key);
        if (local != null) {
            return local;
        }
        CompletableFuture<Lookup<V>> result = new CompletableFuture<>();
        Ask ask = core.reader().start(core.ask(key, result));
        Lookup<V> hit = core.awaitHit(ask);
        if (hit != null) {
            return hit;
        }
        CallingThread thread = new CallingThread(core.threads());
        return thread.await(lookUp(ask, result, thread));
    }

    /** As {@link #lookUp}, without blocking. */
    public CompletableFuture<Lookup<V>> lookUpAsync(String key) {
        Lookup<V> local = core.findLocally(key);
        return local != null ? CompletableFuture.completedFuture(local) : Futures.attempt(() -> lookUpAsync(key, true));
    }

    /**
     * As {@link #lookUpAsync}, but it never waits, and a refusal is a miss without a load. It is for a caller that
     * holds another lease for the same query, and so could wait for someone who waits for it.
     */
    public CompletableFuture<Lookup<V>> tryLookUpAsync(String key) {
        return Futures.attempt(() -> lookUpAsync(key, false)).exceptionally(GuardedCache::missIfRefused);
    }

    /** As {@link #tryLookUpAsync}, but it blocks, and so decodes on this thread. */
    public Lookup<V> tryLookUp(String key) {
        CompletableFuture<Lookup<V>> result = new CompletableFuture<>();
        CallingThread thread = new CallingThread(core.threads());
        try {
            return thread.await(lookUp(core.ask(key, result).onlyTrying(), result, thread));
        } catch (UnavailableException refusal) {
            return Lookup.miss();
        }
    }

    private static <V> Lookup<V> missIfRefused(Throwable error) {
        if (Futures.cause(error) instanceof UnavailableException) {
            return Lookup.miss();
        }
        throw Futures.rethrow(error);
    }

    private CompletableFuture<Lookup<V>> lookUpAsync(String key, boolean waits) {
        CompletableFuture<Lookup<V>> result = new CompletableFuture<>();
        Ask ask = core.ask(key, result);
        return lookUp(waits ? ask : ask.onlyTrying(), result, core.threads());
    }

    private CompletableFuture<Lookup<V>> lookUp(Ask ask, CompletableFuture<Lookup<V>> result, Executor executor) {
        core.lookUp(ask, executor).whenComplete((lookup, error) -> {
            if (error != null) {
                executor.execute(() -> result.completeExceptionally(Futures.cause(error)));
            } else if (!result.complete(lookup) && lookup.load() != null) {
                lookup.load().cancel();
            }
        });
        return result;
    }

    /** What the key holds now, without a load or a wait. A stale value, or one that can't be decoded, is a miss. */
    public Lookup<V> peek(String key) {
        Lookup<V> local = core.findLocally(key);
        return local != null ? local : peeked(key, Futures.join(peekBytes(key)));
    }

    /** As {@link #peek}, without blocking. */
    public CompletableFuture<Lookup<V>> peekAsync(String key) {
        return offNetty(peekBytes(key)).thenApply(reply -> peeked(key, reply));
    }

    private CompletableFuture<Reply> peekBytes(String key) {
        UnitOfWork unit = UnitOfWork.current();
        Reply own = unit == null ? null : unit.answer(core.client(), key, true);
        if (own != null) {
            return CompletableFuture.completedFuture(own);
        }
        return core.reader().peek(key).exceptionally(error -> {
            if (!core.reader().loadsDespite(error)) {
                throw Futures.rethrow(error);
            }
            return MergedWaits.EACH_FOR_ITSELF;
        });
    }

    private Lookup<V> peeked(String key, Reply reply) {
        Lookup<V> found = reply.isFresh() ? core.tryDecode(key, reply) : null;
        if (found == null) {
            core.stats().countRead(ReadStatus.MISS);
        }
        return found != null ? found : Lookup.miss();
    }

    /**
     * Stores a value, or with null "no such row", and voids any load of the key. If Redis is down, an invalidation is
     * queued.
     */
    public Delivery put(String key, V value) {
        return put(key, value, null, List.of());
    }

    /** As {@link #put(String, Object)}, with tags, and a TTL of its own unless that is null. */
    public Delivery put(String key, V value, Duration ttl, Collection<String> tags) {
        return Futures.join(write(key, value, ttl, tags));
    }

    /** As {@link #put(String, Object, Duration, Collection)}, without blocking. */
    public CompletableFuture<Delivery> putAsync(String key, V value, Duration ttl, Collection<String> tags) {
        return offNetty(Futures.attempt(() -> write(key, value, ttl, tags)));
    }

    private CompletableFuture<Delivery> write(String key, V value, Duration ttl, Collection<String> tags) {
        tags.forEach(Checks::tag);
        byte[] bytes = core.encode(key, value);
        Request write = core.writeOf(
                key,
                bytes,
                ttl == null ? null : Checks.positive("ttl", ttl),
                core.options().hasExactPuts(),
                tags);
        UnitOfWork unit = UnitOfWork.current();
        return unit == null
                ? core.client().invalidator().overwrite(key, write)
                : unit.change(
                        core.client(),
                        key,
                        invalidation().withSoft(Duration.ZERO),
                        core.options().onOutage(),
                        write,
                        Reply.ofRow(bytes, tags));
    }

    /**
     * The first half of a {@link #put} that is to follow a commit. Call it just before the commit, and end what it
     * gives. The result never fails.
     */
    public CompletableFuture<PendingPut<V>> preparePutAsync(String key) {
        return offNetty(PendingPut.prepare(core, key));
    }

    /** Stores a value at once, without jitter, unless the key has a fresh value or null. Returns whether it did. */
    public boolean putIfAbsent(String key, V value, Duration ttl) {
        byte[] bytes = core.encode(key, Objects.requireNonNull(value, "value"));
        Optional.ofNullable(UnitOfWork.current()).ifPresent(UnitOfWork::noteWrite);
        core.client().invalidator().dropRepeat(key);
        Request write = core.writeOf(key, bytes, ttl, true, List.of()).with("NX");
        if (Futures.join(core.reader().whenCurrent(key, () -> core.router().send(write)))
                        .get(0)
                != null) {
            return true;
        }
        // A plain command takes a lease or a stale value for a missing key, but a null too.
        Request plain = Request.on("SET", key).with(bytes, "NX");
        Optional.ofNullable(ttl == null ? core.options().ttl() : ttl)
                .ifPresent(it -> plain.with("PX", Checks.millis(it)));
        return !Futures.join(core.reader().peek(key)).isFresh()
                && Futures.join(core.router().send(plain)).get(0) != null;
    }

    /** Gives a fresh value a new fresh time. The result says whether there was one. */
    public CompletableFuture<Boolean> touchAsync(String key, Duration ttl) {
        Request touch =
                Request.on("CACHE.EXPIREJ", key).with("PX", Checks.millis(Checks.positive("ttl", ttl)), "JITTER", 0);
        return offNetty(core.router().send(touch).thenApply(reply -> reply.get(0) != null));
    }

    /** Invalidates keys with this cache's options. Call it after the commit, or inside a {@link UnitOfWork}. */
    public Delivery invalidate(String... keys) {
        if (core.options().hasExactPuts() && UnitOfWork.current() == null) {
            // It may release a lock, so it isn't repeated after a failover.
            return Futures.join(core.client().invalidator().keys(List.of(keys), invalidation()));
        }
        return Futures.join(core.client()
                .declare(List.of(keys), invalidation(), core.options().onOutage()));
    }

    /** Invalidates whatever carries the tag, in any cache, with this cache's options. */
    public Delivery invalidateTag(String tag) {
        return core.client().invalidateTag(tag, invalidation());
    }

    /** The options of this cache's invalidations. */
    public Invalidation invalidation() {
        return core.options().invalidation();
    }

    /** Its counters, which go on counting. */
    public CacheStats stats() {
        return core.stats();
    }

    private <T> CompletableFuture<T> offNetty(CompletableFuture<T> future) {
        return core.client().offNetty(future);
    }
}
