package cacheguard.internal.cache;

import cacheguard.CacheguardException;
import cacheguard.ErrorKind;
import cacheguard.LoadContext;
import cacheguard.ReadStatus;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Errors;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;

/**
 * The right and duty to load one key. Its lease is extended until it ends, by the first call of {@link #complete},
 * {@link #fail} or {@link #cancel}.
 *
 * @param <V> the type of the value
 */
public final class Load<V> implements LoadContext, RequestScope.LeaseOfMiss {
    /** Its outcome, if its result must not be shared. */
    static final Reply EACH_FOR_ITSELF = new Reply(ReadStatus.MISS, null, null, 0);

    private static final Ambient<Load<?>> RUNNING = new Ambient<>();
    private static final int MAX_TAGS = 1000;
    /** Long enough for every waiter to be given a lease of its own. */
    private static final long PASS_MS = 1000;

    private static final Duration BACK_OFF = Duration.ofSeconds(1);

    private final RequestScope scope;
    private final Storage<V> cache;
    private final String key;
    private final byte[] token;
    private final Load<?> parent;
    private final Unit unit;
    private final Unit.Progress progress;
    private final long startedNanos = System.nanoTime();
    private final Set<String> tags = ConcurrentHashMap.newKeySet();
    private final AtomicBoolean hasEnded = new AtomicBoolean();
    /** What the callers that were merged with this one get; empty if they must ask again. */
    private final CompletableFuture<Optional<Reply>> outcome = new CompletableFuture<>();

    private final long leaseMs;
    private final Future<?> extender;
    private volatile List<? extends Load<?>> batch = List.of(this);
    private volatile Duration ttl;
    private volatile long readSinceNanos = startedNanos;
    private volatile boolean isUncacheable;
    private volatile boolean hasItsRow;
    private final AtomicBoolean hasReleasedWaiters = new AtomicBoolean();

    Load(Storage<V> cache, String key, Load<?> parent, Unit unit, RequestScope scope, Reply grant) {
        this.cache = cache;
        this.key = key;
        this.parent = parent;
        this.unit = unit;
        this.scope = scope;
        progress = unit == null ? null : unit.beginLoad(cache.client, key);
        token = grant.token();
        leaseMs = grant.ms();
        extender = token == null
                ? CompletableFuture.completedFuture(null)
                : cache.client.threads.every(leaseMs / 3, this::extend);
    }

    public static Load<?> running() {
        return RUNNING.get();
    }

    /** Its own, or else the nearest ancestor's. */
    static byte[] tokenOf(Load<?> load) {
        return load == null ? null : load.token != null ? load.token : tokenOf(load.parent);
    }

    /** Whether this load or an ancestor is still loading that key. */
    boolean isLoading(Client client, String other) {
        return cache.client == client && batch.stream().anyMatch(load -> load.isOpenFor(other))
                || parent != null && parent.isLoading(client, other);
    }

    boolean isOpenFor(String other) {
        return key.equals(other) && !hasEnded.get();
    }

    public void joinBatch(List<? extends Load<?>> loads) {
        batch = loads;
    }

    Unit unit() {
        return unit;
    }

    /** A value that is made of cached parts must end when one of them does. */
    void inherit(Collection<String> more) {
        if (!hasItsRow) {
            batch.forEach(load -> ((Load<?>) load).tags.addAll(more));
        }
    }

    /** A part of its result may be old, and so may the results that it is part of. */
    public void distrust() {
        batch.forEach(Load::doNotCache);
        if (parent != null) {
            parent.distrust();
        }
    }

    CompletableFuture<Optional<Reply>> outcome() {
        return outcome;
    }

    private boolean isOverdue() {
        return System.nanoTime() - startedNanos >= Futures.nanos(cache.options.maxLoad);
    }

    private void extend() {
        // Without a limit, a loader that hangs would keep its key and its permit for ever.
        if (!isOverdue()) {
            cache.client.router.send(Request.on("CACHE.EXTEND", key).with(token, leaseMs));
        } else {
            extender.cancel(false);
            outcome.complete(Optional.empty());
        }
    }

    @Override
    public String key() {
        return key;
    }

    @Override
    public void ttl(Duration time) {
        ttl = Checks.positive("ttl", time);
    }

    /** For a lease that was taken only after the query. */
    public void wasReadSince(long nanos) {
        readSinceNanos = nanos;
    }

    @Override
    public void tag(String... more) {
        Arrays.stream(more).map(Checks::tag).forEach(tags::add);
    }

    @Override
    public void doNotCache() {
        isUncacheable = true;
    }

    @Override
    public <T> T within(Supplier<T> reads) {
        return RUNNING.with(this, () -> Unit.OF_LOAD.with(unit, () -> RequestScope.OF_LOAD.with(scope, reads)));
    }

    /**
     * Stores the row, or with null its absence. The result fails only if the value can't be encoded: a fill that is
     * refused or lost is no error, since the caller has its row. It gives the bytes that later reads will see, unless
     * it stores none.
     */
    public CompletableFuture<byte[]> complete(V value) {
        if (parent != null) {
            parent.inherit(tags);
        }
        if (isUncacheable || tags.size() > MAX_TAGS) {
            return pass().thenApply(done -> null);
        }
        byte[] bytes;
        try {
            bytes = cache.encode(key, value);
        } catch (CacheguardException error) {
            return pass().thenCompose(done -> CompletableFuture.failedFuture(error));
        }
        Reply row = Reply.ofRow(bytes, tags);
        if (!claimEnd(true)) {
            return CompletableFuture.completedFuture(bytes);
        }
        if (unit != null && unit.mayWrite()) {
            hold(row);
            outcome.complete(Optional.empty());
            return CompletableFuture.completedFuture(bytes);
        }
        return share(row).thenApply(kept -> {
            outcome.complete(Optional.of(kept));
            return kept.value();
        });
    }

    private Fill fillOf(Reply row, Duration life) {
        Request write = cache.writeOf(key, row.value(), life, false, row.tags());
        long ofUnit = unit == null ? 0 : startedNanos - unit.startedNanos();
        long ofScope = scope == null ? 0 : startedNanos - scope.readsSinceNanos(new Place(cache.client, key));
        return new Fill(
                cache.client,
                key,
                write,
                startedNanos - Math.max(startedNanos - readSinceNanos, Math.max(ofUnit, ofScope)),
                isOverdue());
    }

    /** Without a lease nothing shows that the row is still current, so it isn't stored. */
    private CompletableFuture<Reply> share(Reply row) {
        if (token == null) {
            return CompletableFuture.completedFuture(row);
        }
        Fill fill = fillOf(row, ttl);
        return fill.send(token, startedNanos)
                .thenCompose(freshMs ->
                        freshMs == Fill.REFUSED ? fill.storedInPlaceOf(row) : CompletableFuture.completedFuture(row))
                .thenApply(kept -> {
                    if (kept != row && parent != null) {
                        // Its tags are unknown.
                        parent.distrust();
                    }
                    return kept;
                });
    }

    /** The transaction may have read its own writes, and may yet roll them back. */
    private void hold(Reply row) {
        CacheOptions options = cache.options;
        Duration life = ttl != null ? ttl : row.value() == null ? options.nullTtl : options.ttl;
        unit.reuse(cache.client, key, row, life, progress);
        Place place = new Place(cache.client, key);
        if (token == null) {
            unit.holdInItsChange(place, new Put(cache, row, new Life(ttl), false, false), progress);
        } else {
            // A token still fills after its pass.
            Future<?> grace = cache.client.threads.after(Checks.millis(options.grace), this::releaseWaiters);
            Life left = new Life(ttl);
            unit.hold(options.isDeferred ? null : place, token, progress, this::releaseWaiters, commits -> {
                grace.cancel(false);
                return commits && !left.isOver()
                        ? fillOf(row, left.left()).send(token, startedNanos)
                        : cache.client.tell(key, abort());
            });
        }
    }

    /** Ends it as the cache's classification of errors says. The result never fails. */
    public CompletableFuture<Void> fail(Throwable error) {
        if (isCancellation(error)) {
            return cancel();
        }
        // A read that this loader made was refused, which says nothing about this key's query.
        if (error instanceof CacheguardException || cache.options.errors.apply(error) == ErrorKind.ANSWER) {
            return pass();
        }
        Duration retry = Objects.requireNonNullElse(cache.options.retry, BACK_OFF);
        return end(retry.isZero() ? abort() : abort("RETRY", Checks.millis(retry)), false, Optional.empty());
    }

    /**
     * For a result that can't be stored yet, as before a commit. Unless the load has ended by then, after {@code grace}
     * the waiters run the query themselves. {@link #complete} still stores the result if nothing has changed meanwhile.
     */
    public void releaseWaitersAfter(Duration grace) {
        hasItsRow = true;
        cache.client.threads.after(Checks.millis(grace), () -> {
            if (!hasEnded.get()) {
                releaseWaiters();
            }
        });
    }

    private void releaseWaiters() {
        if (!hasReleasedWaiters.getAndSet(true)) {
            extender.cancel(false);
            send(abort("PASS", PASS_MS), Optional.of(EACH_FOR_ITSELF));
        }
    }

    /**
     * For a row that is kept elsewhere: stores {@code mark} at once, for {@code ttl}. It says whether the server
     * vouches that nothing was invalidated since the row was read. The result never fails.
     */
    public CompletableFuture<Boolean> vouch(byte[] mark, Duration time) {
        if (token == null || !claimEnd(true)) {
            return cancel().thenApply(done -> false);
        }
        return fillOf(Reply.ofRow(mark, tags), time).send(token, startedNanos).thenApply(freshMs -> {
            outcome.complete(Optional.empty());
            return freshMs > time.toMillis() / 2;
        });
    }

    /** Hands the load to the next waiter. The result never fails. */
    public CompletableFuture<Void> cancel() {
        return end(abort(), false, Optional.empty());
    }

    /** For a framework's plain miss, which may never be followed by a write. */
    void stopExtending() {
        extender.cancel(false);
    }

    @Override
    public void handOver() {
        end(abort(), true, Optional.empty());
    }

    @Override
    public void endAsFilled() {
        end(abort("PASS", PASS_MS), true, Optional.empty());
    }

    @Override
    public CompletableFuture<Void> pass() {
        return end(abort("PASS", PASS_MS), true, Optional.of(EACH_FOR_ITSELF));
    }

    private static boolean isCancellation(Throwable error) {
        return Thread.currentThread().isInterrupted()
                || Errors.causesOf(error)
                        .anyMatch(it -> it instanceof InterruptedException || it instanceof CancellationException);
    }

    private Request abort(Object... how) {
        return token == null ? null : Request.on("CACHE.ABORT", key).with(token).with(how);
    }

    private CompletableFuture<Void> end(Request request, boolean worked, Optional<Reply> forOthers) {
        return claimEnd(worked) ? send(request, forOthers) : CompletableFuture.completedFuture(null);
    }

    private boolean claimEnd(boolean worked) {
        if (hasEnded.getAndSet(true)) {
            return false;
        }
        extender.cancel(false);
        cache.stats.countLoad(worked, System.nanoTime() - startedNanos);
        return true;
    }

    private CompletableFuture<Void> send(Request request, Optional<Reply> forOthers) {
        CompletableFuture<?> sent =
                request == null ? CompletableFuture.completedFuture(null) : cache.client.tell(key, request);
        return sent.thenRun(() -> outcome.complete(forOthers));
    }
}
