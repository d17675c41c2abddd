package cacheguard.spring.internal.cache;

import cacheguard.Delivery;
import cacheguard.Invalidation;
import cacheguard.OutageException;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.Life;
import cacheguard.internal.cache.Place;
import cacheguard.internal.cache.Plain;
import cacheguard.internal.cache.Put;
import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Timing;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.Invalidator;
import cacheguard.internal.client.Reply;
import cacheguard.internal.client.Sweep;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.redis.Intent;
import cacheguard.spring.internal.redis.Server;
import cacheguard.spring.internal.work.ThreadTransactions;
import cacheguard.spring.internal.work.Transaction;
import cacheguard.spring.internal.work.Waits;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Function;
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
        /**
         * The application's own call. What follows it may be all that fills the cache, so a failover doesn't repeat it.
         */
        DIRECT
    }

    private final Protection cache;
    /** Null outside a transaction. */
    private final Unit unit;

    private final Manner manner;
    private final Timing timing;
    private final List<String> tags;
    private final List<String> ownTags;
    private final RequestScope scope = RequestScope.current();
    private final Transaction transaction = ThreadTransactions.current();
    /** Those that it has taken as a lock, as a locking writer does. */
    private final Set<String> locks = ConcurrentHashMap.newKeySet();
    /** Each makes the same invalidation in another unit. */
    private final List<Function<Unit, CompletableFuture<?>>> repeats = new CopyOnWriteArrayList<>();

    /** If not, whatever it sets is the cache's own, such as a generation. */
    private final boolean isPut;

    private volatile Listing listing;
    private Listing noted;

    /** The application's cache has asked for keys by a pattern, and may delete all of them or some. */
    private record Listing(Server server, Sweep sweep, AtomicInteger listed, Queue<String> deleted) {}

    Writing(Protection cache, Unit unit, Manner manner, Timing timing, boolean isPut, List<String> tags) {
        this.cache = cache;
        this.unit = unit == null || unit.hasEnded() ? null : unit;
        this.manner = manner;
        this.timing = timing;
        this.isPut = isPut;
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

    CompletableFuture<?> repeatIn(Unit other) {
        return Futures.each(repeats, repeat -> repeat.apply(other));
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
            throw error != null
                    ? Futures.rethrow(error)
                    : new OutageException("Redis is down, or takes no writes", null);
        });
    }

    @Override
    public CompletableFuture<?> set(Server server, String key, byte[] value, Duration ttl) {
        if (!isPut) {
            return manner == Manner.EARLY ? CompletableFuture.completedFuture(null) : null;
        }
        withdrawAnnouncements(List.of(key));
        CacheCore<byte[]> core = cache.coreOn(server);
        List<String> all =
                Stream.concat(tags.stream(), ownTags.stream()).map(Checks::tag).toList();
        Put put = new Put(core.storage, Reply.ofRow(value, all), new Life(ttl), true, manner == Manner.DIRECT);
        Plain byHand = new Plain(core, scope, null);
        if (manner == Manner.DIRECT
                && byHand.followsAMiss(key)
                && (timing == Timing.SETTLED || !unit.hasChanged(key))) {
            return fillAtCommit(() -> Objects.requireNonNullElseGet(
                    byHand.set(key, value, put.life().left()), () -> core.put(null, timing, key, put)));
        }
        CompletableFuture<Delivery> settled =
                settle(server.client(), key, cache.options.invalidation.withSoft(Duration.ZERO), put);
        if (settled != null) {
            return delivered(settled);
        }
        Unit open = timing == Timing.SETTLED ? null : unit;
        if (open == null
                && all.isEmpty()
                && core.options.stale.isZero()
                && mayBlock()
                && !goesOnInAnOutage()
                && server.queued() == 0) {
            core.stats.countWrite();
            return null;
        }
        return delivered(core.put(open, timing, key, put));
    }

    /** A put that follows its request's miss is no change of a row. */
    private CompletableFuture<?> fillAtCommit(Supplier<CompletableFuture<?>> fill) {
        if (timing == Timing.SETTLED) {
            return fill.get();
        }
        transaction.defer(
                () -> Waits.brieflyFor(Futures.attempt(() -> fill.get().thenRun(() -> {})))
                        .join());
        return CompletableFuture.completedFuture(null);
    }

    private CompletableFuture<Delivery> settle(Client client, String key, Invalidation options, Put put) {
        return unit != null && timing == Timing.SETTLED ? unit.settle(new Place(client, key), options, put) : null;
    }

    private void withdrawAnnouncements(List<String> keys) {
        for (Call outer = Call.running(); outer != null && manner != Manner.EARLY; outer = outer.outer()) {
            Optional.ofNullable(outer.writes).ifPresent(it -> it.withdraw(keys::contains));
        }
    }

    @Override
    public void noteWrite(Server server, String key, boolean isSet) {
        if (!isSet) {
            locks.add(key);
        }
        // In a transaction it has failed to hold the value back, which therefore goes at the end.
        new Plain(cache.coreOn(server), scope, null).noteWrite(key, isSet);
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
        repeats.add(other -> change(other, Timing.NOW, client, keys));
        withdrawAnnouncements(keys);
        if (unit != null && timing != Timing.SETTLED) {
            return delivered(change(unit, timing, client, keys));
        }
        return delivered(Invalidator.slowest(
                keys.stream().map(key -> invalidate(client, key)).toList()));
    }

    private CompletableFuture<Delivery> invalidate(Client client, String key) {
        Invalidation options = cache.options.invalidation;
        return Objects.requireNonNullElseGet(
                        settle(client, key, options, null),
                        () -> manner == Manner.DIRECT
                                ? client.invalidator.keys(List.of(key), options)
                                : client.invalidator.declare(List.of(key), options))
                .whenComplete(
                        (how, error) -> Optional.ofNullable(scope).ifPresent(it -> it.noteInvalidation(client, key)));
    }

    private CompletableFuture<Delivery> change(Unit in, Timing when, Client client, List<String> keys) {
        return Invalidator.slowest(keys.stream()
                .map(key -> in.change(
                        new Place(client, key), when, cache.options.invalidation, cache.options.onOutage, null))
                .toList());
    }

    @Override
    public void noteDelete(Server server, List<String> keys) {
        keys.forEach(server.client()::forgetLocally);
    }

    /** Only Spring's own writer is known to delete all that it lists. */
    @Override
    public CompletableFuture<?> clear(Server server, String pattern) {
        if (!cache.layers.isAllSprings()) {
            return manner == Manner.EARLY ? CompletableFuture.completedFuture(null) : null;
        }
        if (mayBlock() && !goesOnInAnOutage() && !cache.hasLag() && timing != Timing.AT_COMMIT) {
            return null;
        }
        Sweep sweep = new Sweep(pattern, cache.options.invalidation);
        noteSweep(server.client(), sweep);
        return timing == Timing.AT_COMMIT
                ? CompletableFuture.completedFuture(null)
                : delivered(sweep(server.client(), sweep));
    }

    private CompletableFuture<Delivery> sweep(Client client, Sweep sweep) {
        return Invalidator.slowest(Stream.concat(invalidateOwnTags(client), Stream.of(client.invalidator.sweep(sweep)))
                        .toList())
                .whenComplete((how, error) ->
                        Optional.ofNullable(scope).ifPresent(it -> it.noteClear(client, sweep.prefix())));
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
        repeat(in -> in.repeatAtEnd(
                ended.sweep.prefix(),
                timing,
                spared -> client.invalidator.keys(
                        keys.stream().filter(key -> !spared.contains(key)).toList(), cache.options.invalidation)));
    }

    private void noteSweep(Client client, Sweep sweep) {
        // Without a prefix it would take whatever else is in the database by then.
        boolean isRepeatable = manner != Manner.DIRECT && !sweep.prefix().isEmpty();
        repeat(in -> in.repeatAtEnd(sweep.prefix(), timing, spared -> {
            if (isRepeatable && timing == Timing.AT_COMMIT) {
                client.invalidator.repeatAfterFailover(sweep);
            }
            return sweep(client, sweep.sparing(spared));
        }));
        if (isRepeatable && timing != Timing.AT_COMMIT) {
            client.invalidator.repeatAfterFailover(sweep);
        }
    }

    private void repeat(Consumer<Unit> step) {
        repeats.add(other -> {
            step.accept(other);
            return CompletableFuture.completedFuture(null);
        });
        // The clear itself follows an early one.
        if (unit != null && manner != Manner.EARLY) {
            step.accept(unit);
        }
    }
}
