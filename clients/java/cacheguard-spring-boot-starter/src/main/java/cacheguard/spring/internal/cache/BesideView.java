package cacheguard.spring.internal.cache;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.CacheguardException;
import cacheguard.OnOutage;
import cacheguard.UnavailableException;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.Load;
import cacheguard.internal.cache.Place;
import cacheguard.internal.cache.Timing;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.client.Client;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.redis.Intent;
import cacheguard.spring.internal.redis.RedissonRouter;
import cacheguard.spring.internal.work.ThreadTransactions;
import cacheguard.spring.internal.work.Transaction;
import cacheguard.spring.internal.work.Waits;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.util.DigestUtils;

/**
 * Protects a cache that keeps its values in a map of Redisson's. The lease is on a key of cacheguard's own, and the
 * values pass only through the cache. Waiters wake and read it again, and a loader whose lease was voided evicts what
 * it has put.
 */
final class BesideView extends View {
    private static final byte[] LOADED = {'1'};
    private static final Duration LOADED_FOR = Duration.ofSeconds(1);

    private Load<byte[]> load;

    BesideView(Cache cache, Protection protection, Call call, boolean isRead) {
        super(cache, protection, call, isRead);
    }

    private String prefix() {
        return "cacheguard:beside:" + RedissonRouter.nameOf(protection.layers.redissonMap()) + ":";
    }

    private String leaseOf(Object key) {
        return prefix() + RedissonRouter.fieldOf(protection.layers.redissonMap(), key);
    }

    private CacheCore<byte[]> core() {
        return protection.coreOn(protection.server());
    }

    /** So that the overlay of a cache under this one leaves it at that. */
    private static <T> T unseen(Supplier<T> step) {
        return Intent.within(new Intent() {}, step);
    }

    @Override
    public ValueWrapper get(Object key) {
        ValueWrapper found = unseen(() -> cache.get(key));
        if (found != null || !protection.isOn()) {
            return found;
        }
        try {
            String lease = leaseOf(key);
            // The mark of a load that has ended outlasts a value that the cache has dropped.
            for (int turn = 0; turn < 2 && found == null && load == null && call.loaderOf(lease) == null; turn++) {
                load = Lookups.lookUp(core(), call, lease, turn == 0 ? null : LOADED)
                        .join()
                        .load();
                Optional.ofNullable(load).ifPresent(call::take);
                found = unseen(() -> cache.get(key));
            }
            return found;
        } catch (UnavailableException refusal) {
            if (call.hasLoad()) {
                return null;
            }
            call.distrustResult();
            return new SimpleValueWrapper(protection.despite(key, refusal));
        } catch (CacheguardException | CancellationException | IllegalArgumentException unprotected) {
            return null;
        }
    }

    @Override
    public <T> T get(Object key, Callable<T> loader) {
        ValueWrapper found = get(key);
        if (found != null) {
            return valueIn(found);
        }
        T value = unseen(() -> cache.get(key, loader));
        settle(key, false);
        return value;
    }

    @Override
    public void put(Object key, Object value) {
        Supplier<Object> put = withoutResult(() -> cache.put(key, value));
        if (!isRead) {
            overwrite(key, put);
            return;
        }
        if (!call.isDistrusted()) {
            List<Runnable> deferred = Deferrals.of(protection, () -> unseen(put));
            deferred.forEach(write -> ThreadTransactions.current()
                    .defer(() -> unseen(withoutResult(() -> Deferrals.skip(protection, write)))));
            settle(key, !deferred.isEmpty());
        }
    }

    /** Once the value is in the cache and committed, it stays only if nothing has evicted the key since it was read. */
    private void settle(Object key, boolean isDeferred) {
        Load<byte[]> own = load;
        if (own == null) {
            return;
        }
        call.handOver(own);
        own.tag(tag());
        Consumer<Boolean> check = commits -> {
            if (commits
                    ? !own.vouch(LOADED, LOADED_FOR).join()
                    : own.cancel().thenApply(done -> !isDeferred).join()) {
                evictNow(key);
            }
        };
        Transaction transaction = ThreadTransactions.current();
        if (isDeferred) {
            own.releaseWaitersAfter(protection.options.grace);
            transaction.atEnd(check);
            return;
        }
        check.accept(true);
        if (transaction != null && transaction.unit.mayWrite()) {
            transaction.atEnd(commits -> {
                if (!commits) {
                    evictNow(key);
                }
            });
        }
    }

    private String tag() {
        return "cacheguard:beside:" + DigestUtils.md5DigestAsHex(prefix().getBytes(UTF_8));
    }

    private void evictNow(Object key) {
        unseen(() -> cache.evictIfPresent(key));
    }

    /** Its loaders are told first. One that has put its value before that loses it to the write itself. */
    private Object write(Function<Unit, CompletableFuture<?>> voidLeases, Supplier<Object> write) {
        if (protection.isOn()) {
            Unit unit = ThreadTransactions.unitOf(ThreadTransactions.current());
            CompletableFuture<Void> voided = Waits.brieflyFor(Futures.attempt(() -> voidLeases.apply(unit)));
            if (call.mayBlockNow()) {
                voided.join();
            }
        }
        return unseen(write);
    }

    /**
     * Others may cache the old row until the commit. But a later put of the transaction's may be a code, and calls this
     * off.
     */
    private void repeatAtEnd(Object keyOrNullForAll, Runnable removal) {
        Transaction transaction = ThreadTransactions.current();
        if (transaction != null && protection.isOn() && !protection.layers.defers()) {
            transaction.repeatAtEnd(Arrays.asList(protection, keyOrNullForAll), removal);
        }
    }

    private CompletableFuture<?> voidLease(Unit unit, Object key) {
        Client client = core().client;
        return unit == null
                ? client.invalidator.keys(List.of(leaseOf(key)), protection.options.invalidation)
                : unit.change(
                        new Place(client, leaseOf(key)),
                        Timing.NOW,
                        protection.options.invalidation,
                        OnOutage.LOAD,
                        null);
    }

    Object overwrite(Object key, Supplier<Object> put) {
        Optional.ofNullable(ThreadTransactions.current()).ifPresent(transaction -> {
            transaction.callOff(Arrays.asList(protection, key));
            transaction.callOff(Arrays.asList(protection, null));
        });
        return write(unit -> voidLease(unit, key), put);
    }

    Object evict(Object key, Supplier<Object> eviction) {
        repeatAtEnd(key, () -> evictNow(key));
        return write(unit -> voidLease(unit, key), eviction);
    }

    Object clear(Supplier<Object> clearing) {
        if (call.writes != null) {
            repeatAtEnd(null, () -> unseen(cache::invalidate));
        }
        Supplier<CompletableFuture<?>> voiding =
                () -> core().client.invalidator.tag(tag(), protection.options.invalidation);
        return write(
                unit -> {
                    Optional.ofNullable(unit)
                            .ifPresent(it -> it.repeatAtEnd(prefix(), Timing.NOW, spared -> voiding.get()));
                    return voiding.get();
                },
                clearing);
    }

    @Override
    CompletableFuture<?> announce(Object key) {
        return CompletableFuture.completedFuture(null);
    }

    @Override
    public void evict(Object key) {
        evict(key, withoutResult(() -> cache.evict(key)));
    }

    @Override
    public boolean evictIfPresent(Object key) {
        return (Boolean) evict(key, () -> cache.evictIfPresent(key));
    }

    @Override
    public void clear() {
        clear(withoutResult(cache::clear));
    }

    @Override
    public boolean invalidate() {
        return (Boolean) clear(cache::invalidate);
    }

    @Override
    public CompletableFuture<?> retrieve(Object key) {
        return cache.retrieve(key);
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        return cache.retrieve(key, loader);
    }
}
