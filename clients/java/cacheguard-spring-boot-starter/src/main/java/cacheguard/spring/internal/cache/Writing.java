package cacheguard.spring.internal.cache;

import cacheguard.Delivery;
import cacheguard.Invalidation;
import cacheguard.OutageException;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.Plain;
import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.Invalidator;
import cacheguard.internal.client.Reply;
import cacheguard.internal.client.Sweep;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.redis.Intent;
import cacheguard.spring.internal.redis.Server;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** One put, eviction or clear. */
final class Writing extends Intent {
    enum Manner {
        /** An annotation's, whose caller waits for it. */
        BLOCKING,
        /** An annotation's, on a thread that may be a Redis client's own. */
        DETACHED,
        /** An eviction of cacheguard's own, before a commit. It never fails. */
        EARLY,
        /** The application's own call. What follows it may be all that fills the cache, so a failover doesn't repeat it. */
        DIRECT
    }

    private final Protection cache;
    /** Null outside a transaction. */
    private final Unit unit;

    private final Manner manner;
    private final List<String> tags;
    private final List<String> ownTags;
    private final RequestScope scope = RequestScope.current();
    /** Those that it has taken as a lock, as a locking writer does. */
    private final Set<String> locks = ConcurrentHashMap.newKeySet();
    /** Each makes the same invalidation in another unit. */
    private final List<Consumer<Unit>> repeats = new CopyOnWriteArrayList<>();

    private volatile Listing listing;
    private Listing noted;

    /** The application's cache has asked for keys by a pattern, and may delete all of them or some. */
    private record Listing(Server server, Sweep sweep, AtomicInteger listed, Queue<String> deleted) {}

    Writing(Protection cache, Unit unit, Manner manner, List<String> tags) {
        this.cache = cache;
        this.unit = unit == null || unit.hasEnded() ? null : unit;
        this.manner = manner;
        this.tags = tags;
        ownTags = cache.ownTags();
    }

    /** Unless it may block, the caller takes what is pending. */
    <T> T run(Supplier<T> write) {
        try {
            T result = within(this, write);
            endListing();
            return result;
        } finally {
            if (cache.layers.isAllSprings()) {
                // It has failed, or would have deleted everything.
                endListing();
            }
            if (mayBlock()) {
                awaitPending();
            }
        }
    }

    void repeatIn(Unit other) {
        repeats.forEach(repeat -> repeat.accept(other));
    }

    @Override
    public boolean mayBlock() {
        return manner == Manner.BLOCKING || manner == Manner.DIRECT;
    }

    @Override
    public boolean goesOnInAnOutage() {
        return cache.loadsInAnOutage() || manner == Manner.EARLY;
    }

    /** One that was only queued fails here, so that the application's own command fails as it always did. */
    private CompletableFuture<?> delivered(CompletableFuture<Delivery> delivery) {
        return delivery.handle((how, error) -> {
            if (manner == Manner.EARLY || how == Delivery.SENT || how != null && goesOnInAnOutage()) {
                return null;
            }
            throw error != null ? Futures.rethrow(error) : new OutageException("Redis is down, or takes no writes", null);
        });
    }

    @Override
    public CompletableFuture<?> set(Server server, String key, byte[] value, Duration ttl) {
        CacheCore<byte[]> core = cache.coreOn(server);
        List<String> all = Stream.concat(tags.stream(), ownTags.stream()).map(Checks::tag).toList();
        if (unit == null && all.isEmpty() && core.options.stale.isZero() && mayBlock() && !goesOnInAnOutage() && server.queued() == 0) {
            core.stats.countWrite();
            return null;
        }
        return delivered(core.put(unit, key, Reply.ofRow(value, all), ttl, true));
    }

    @Override
    public void noteWrite(Server server, String key, boolean isSet) {
        if (!isSet) {
            locks.add(key);
        }
        // In a transaction it has failed to hold the value back, which therefore goes at the end.
        new Plain(cache.coreOn(server), scope, null).noteWrite(key);
    }

    @Override
    public CompletableFuture<?> delete(Server server, List<String> keys) {
        if (locks.containsAll(keys)) {
            return null;
        }
        if (listing != null) {
            listing.deleted.addAll(keys);
            return null;
        }
        Client client = server.client();
        repeats.add(other -> change(other, client, keys));
        if (unit != null) {
            return delivered(change(unit, client, keys));
        }
        Invalidation options = cache.options.invalidation;
        return delivered((manner == Manner.DIRECT ? client.invalidator.keys(keys, options) : client.invalidator.declare(keys, options))
                .whenComplete((how, error) -> Optional.ofNullable(scope).ifPresent(it -> keys.forEach(key -> it.noteInvalidation(client, key)))));
    }

    private CompletableFuture<Delivery> change(Unit in, Client client, List<String> keys) {
        return Invalidator.slowest(keys.stream()
                .map(key -> in.change(client, key, cache.options.invalidation, cache.options.onOutage, null))
                .toList());
    }

    @Override
    public CompletableFuture<?> noteDelete(Server server, List<String> keys) {
        keys.forEach(server.client()::forgetLocally);
        return CompletableFuture.completedFuture(null);
    }

    /** Only Spring's own writer is known to delete all that it lists. */
    @Override
    public CompletableFuture<?> clear(Server server, String pattern) {
        if (!cache.layers.isAllSprings()) {
            return manner == Manner.EARLY ? CompletableFuture.completedFuture(null) : null;
        }
        if (mayBlock() && !goesOnInAnOutage() && !cache.hasLag()) {
            return null;
        }
        Sweep sweep = new Sweep(pattern, cache.options.invalidation);
        noteSweep(server.client(), sweep);
        return delivered(sweep(server.client(), sweep));
    }

    private CompletableFuture<Delivery> sweep(Client client, Sweep sweep) {
        return Invalidator.slowest(Stream.concat(invalidateOwnTags(client), Stream.of(client.invalidator.sweep(sweep))).toList())
                .whenComplete((how, error) -> Optional.ofNullable(scope).ifPresent(it -> it.noteClear(client, sweep.prefix())));
    }

    private Stream<CompletableFuture<Delivery>> invalidateOwnTags(Client client) {
        return ownTags.stream().map(tag -> client.invalidator.tag(tag, cache.options.invalidation));
    }

    @Override
    public CompletableFuture<?> beginListing(Server server, String pattern) {
        endListing();
        Sweep sweep = new Sweep(pattern, cache.options.invalidation);
        listing = new Listing(server, sweep, new AtomicInteger(), new ConcurrentLinkedQueue<>());
        Client client = server.client();
        return Futures.all(invalidateOwnTags(client).toList())
                .thenCompose(sent -> client.invalidator.voidMissing(sweep))
                .thenRun(() -> Optional.ofNullable(scope).ifPresent(it -> it.noteClear(client, sweep.prefix())));
    }

    @Override
    public void noteListed(int count) {
        Optional.ofNullable(listing).ifPresent(it -> it.listed.addAndGet(count));
    }

    /** Once only for each, though its deletes may still be coming. */
    private void endListing() {
        Listing ended = listing;
        if (ended == null || ended == noted) {
            return;
        }
        noted = ended;
        Client client = ended.server.client();
        if (ended.deleted.size() >= ended.listed.get() || cache.layers.isAllSprings()) {
            noteSweep(client, ended.sweep);
            return;
        }
        List<String> keys = List.copyOf(ended.deleted);
        repeat(in -> in.repeatAtEnd(ended.sweep.prefix(), spared ->
                client.invalidator.keys(keys.stream().filter(key -> !spared.contains(key)).toList(), cache.options.invalidation)));
    }

    private void noteSweep(Client client, Sweep sweep) {
        repeat(in -> in.repeatAtEnd(sweep.prefix(), spared -> sweep(client, sweep.sparing(spared))));
        // Without a prefix it would take whatever else is in the database by then.
        if (manner != Manner.DIRECT && !sweep.prefix().isEmpty()) {
            client.invalidator.repeatAfterFailover(sweep);
        }
    }

    private void repeat(Consumer<Unit> step) {
        repeats.add(step);
        // The clear itself follows an early one.
        if (unit != null && manner != Manner.EARLY) {
            step.accept(unit);
        }
    }
}
