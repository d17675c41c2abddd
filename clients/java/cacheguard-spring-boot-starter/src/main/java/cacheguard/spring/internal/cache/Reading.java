package cacheguard.spring.internal.cache;

import cacheguard.ReadStatus;
import cacheguard.UnavailableException;
import cacheguard.internal.cache.Ask;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.Load;
import cacheguard.internal.cache.Lookup;
import cacheguard.internal.transport.Errors;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.proxy.Reflection;
import cacheguard.spring.internal.redis.Intent;
import cacheguard.spring.internal.redis.Server;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

/**
 * A cached method's read of one key, and the write of its result. A null or a refusal looks like a miss to the
 * application's cache, since that could garble the one and swallow the other. {@link #answer} has them.
 */
final class Reading extends Intent {
    private final Protection cache;
    private final Call call;
    private final Object key;
    private final List<String> ownTags;
    /** By the key in Redis. A cache may read several, or one twice. Null until a read has missed. */
    private Map<String, Miss> misses;

    private volatile String hitKey;
    private volatile byte[] hit;
    private volatile boolean discardsHit;
    private volatile boolean hasNoRow;
    private volatile UnavailableException refusal;
    /** The value that a refresh is to replace. */
    private volatile byte[] old;
    /** Another loader's, which was stored in place of this one's. */
    private volatile byte[] winner;

    /** Both are null if it has no lease. {@code outerLayer} was loading the key already, and will store the result. */
    private record Miss(Load<byte[]> load, Call outerLayer) {}

    Reading(Protection cache, Call call, Object key) {
        this.cache = cache;
        this.call = call;
        this.key = key;
        ownTags = cache.ownTags();
    }

    @Override
    public boolean mayBlock() {
        return call.mayBlock();
    }

    @Override
    public boolean goesOnInAnOutage() {
        return cache.loadsInAnOutage();
    }

    @Override
    public boolean takesAnyHit(Server server, String name) {
        // An outage must reach the core, which then limits the loads.
        return !discardsHit
                && !goesOnInAnOutage()
                && server.queued() == 0
                && Ask.takesAnyHit(call.newestLoad(), call.unit());
    }

    @Override
    public void noteHit(Server server, String name, byte[] value) {
        cache.coreOn(server).stats.countRead(ReadStatus.HIT);
        hitKey = name;
        hit = value;
    }

    private synchronized Miss missOf(String name) {
        return misses == null ? null : misses.get(name);
    }

    private synchronized void noteMiss(String name, Miss miss) {
        misses = misses == null ? new HashMap<>() : misses;
        misses.put(name, miss);
    }

    @Override
    public CompletableFuture<byte[]> get(Server server, String name) {
        Miss miss = missOf(name);
        if (hasAnswer() || miss != null && !mayHaveBeenFilled(name, miss)) {
            return CompletableFuture.completedFuture(null);
        }
        if (miss != null || call.hasRun()) {
            return null;
        }
        releaseLeases();
        CacheCore<byte[]> core = cache.coreOn(server);
        cache.checkGate(key, name);
        // Who the outer calls are may show only when a subscriber comes.
        return call.mayBlock() ? lookUp(core, name) : call.wanted().thenCompose(now -> lookUp(core, name));
    }

    /** A cache that reads again under a lock must see what the lock's last holder has stored. */
    private boolean mayHaveBeenFilled(String name, Miss miss) {
        return old == null
                && !discardsHit
                && miss.outerLayer == null
                && Load.running() == null
                && !goesOnInAnOutage()
                && (call.unit() == null || !call.unit().hasChanged(name));
    }

    /** A key that comes before another may be the cache's own, such as a generation's, and never be set. */
    private void releaseLeases() {
        for (Load<byte[]> load : loads()) {
            noteMiss(load.key(), new Miss(null, null));
            call.handOver(load);
            load.cancel();
        }
    }

    private CompletableFuture<byte[]> lookUp(CacheCore<byte[]> core, String name) {
        Call outerLayer = call.loaderOf(name);
        if (outerLayer != null) {
            noteMiss(name, new Miss(null, outerLayer));
            return CompletableFuture.completedFuture(null);
        }
        boolean onlyTries = call.hasLoad();
        byte[] discard = discardsHit && name.equals(hitKey) ? hit : null;
        return Futures.attempt(() -> Lookups.lookUp(core, call, name, discard)).handle((lookup, thrown) -> {
            if (thrown == null) {
                return adopt(name, lookup);
            }
            noteMiss(name, new Miss(null, null));
            if (Futures.cause(thrown) instanceof UnavailableException refused) {
                refusal = onlyTries ? null : refused;
            } else if (call.mayBlock() || !(Futures.cause(thrown) instanceof CancellationException)) {
                throw Futures.rethrow(thrown);
            }
            return null;
        });
    }

    /** The caller that wins a refresh sees a miss, and so reloads on its own thread, with its own context. */
    private byte[] adopt(String name, Lookup<byte[]> lookup) {
        if (lookup.load() != null) {
            cache.hasLoaders = true;
            noteMiss(name, new Miss(lookup.load(), null));
            old = lookup.value();
            call.take(lookup.load());
            return null;
        }
        hasNoRow = lookup.value() == null;
        hitKey = name;
        hit = lookup.value();
        return hit;
    }

    boolean hasAnswer() {
        return hasNoRow || refusal != null;
    }

    /** What the caller gets in place of the miss that the cache saw. It throws a refusal that has no fallback. */
    Object answer() {
        if (hasNoRow) {
            return null;
        }
        Object fallback = cache.despite(key, refusal);
        call.distrustResult();
        return fallback;
    }

    /** Whether the error says that a hit couldn't be decoded. The next read then drops that value, once. */
    boolean discardsAfter(RuntimeException error) {
        boolean discards = hit != null
                && !discardsHit
                && Errors.causesOf(error)
                        .anyMatch(it ->
                                Reflection.isA(it, "org.springframework.data.redis.serializer.SerializationException"));
        discardsHit |= discards;
        return discards;
    }

    byte[] old() {
        return old;
    }

    byte[] winner() {
        return winner;
    }

    synchronized List<Load<byte[]>> loads() {
        return misses == null
                ? List.of()
                : misses.values().stream()
                        .map(Miss::load)
                        .filter(Objects::nonNull)
                        .toList();
    }

    @Override
    public CompletableFuture<?> set(Server server, String name, byte[] value, Duration ttl) {
        if (!call.hasRun()) {
            return null;
        }
        Miss miss = missOf(name);
        if (call.isDistrusted() || miss != null && miss.outerLayer != null) {
            Optional.ofNullable(miss).map(Miss::outerLayer).ifPresent(outer -> outer.addTags(call.tags()));
            return CompletableFuture.completedFuture(null);
        }
        if (miss != null && miss.load != null) {
            return fill(miss.load, value, ttl);
        }
        boolean isUnasked;
        synchronized (this) {
            isUnasked = misses == null && hitKey == null;
        }
        return miss != null || isUnasked ? fillLate(cache.coreOn(server), name, value, ttl) : null;
    }

    private CompletableFuture<?> fill(Load<byte[]> load, byte[] value, Duration ttl) {
        load.tag(Stream.concat(call.tags().stream(), ownTags.stream()).toArray(String[]::new));
        Optional.ofNullable(ttl).ifPresent(load::ttl);
        call.handOver(load);
        return load.complete(value).thenAccept(kept -> winner = Arrays.equals(kept, value) ? null : kept);
    }

    /** For a result without a lease, as in a future's second cache, which Spring fills but never asks. */
    private CompletableFuture<?> fillLate(CacheCore<byte[]> core, String name, byte[] value, Duration ttl) {
        boolean mustNotBePlain =
                !call.tags().isEmpty() || call.unit() != null && call.unit().mayWrite();
        return Lookups.lookUpLater(core, call, name, true)
                .thenCompose(lookup -> {
                    if (lookup.load() == null) {
                        return CompletableFuture.completedFuture(null);
                    }
                    lookup.load().wasReadSince(call.ranNanos());
                    return fill(lookup.load(), value, ttl).thenApply(done -> null);
                })
                .exceptionally(error -> {
                    if (mustNotBePlain || Futures.cause(error) instanceof UnavailableException) {
                        return null;
                    }
                    throw Futures.rethrow(error);
                });
    }
}
