package cacheguard;

import static java.lang.System.Logger.Level.WARNING;

import cacheguard.transport.Futures;
import cacheguard.transport.Request;
import java.time.Duration;
import java.util.Arrays;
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
import java.util.stream.Stream;

/**
 * The right and duty to load one key. Its lease is extended until it ends, by the first call of {@link #complete},
 * {@link #fail} or {@link #cancel}. Only integrations need this; {@link GuardedCache#get} does it all.
 *
 * @param <V> the type of the value
 */
public final class Load<V> implements LoadContext {
    private static final ThreadLocal<Load<?>> RUNNING = new ThreadLocal<>();
    private static final int MAX_TAGS = 1000;
    /** Long enough for every waiter to be given a lease of its own. */
    private static final long PASS_MS = 1000;

    private final CacheCore<V> cache;
    private final String key;
    private final byte[] token;
    private final Load<?> parent;
    private final long startedNanos = System.nanoTime();
    private final Set<String> tags = ConcurrentHashMap.newKeySet();
    private final AtomicBoolean hasEnded = new AtomicBoolean();
    /** What the callers that were merged with this one get; empty if they must ask again. */
    private final CompletableFuture<Optional<Reply>> outcome = new CompletableFuture<>();

    private final long leaseMs;
    private final Future<?> extender;
    private volatile List<? extends Load<?>> batch = List.of(this);
    private volatile Duration ttl;
    private volatile boolean isUncacheable;
    private final AtomicBoolean hasReleasedWaiters = new AtomicBoolean();

    Load(CacheCore<V> cache, String key, Reply grant, Load<?> parent) {
        this.cache = cache;
        this.key = key;
        this.parent = parent;
        token = grant.token();
        leaseMs = grant.ms();
        extender = token == null
                ? CompletableFuture.completedFuture(null)
                : cache.threads().every(leaseMs / 3, this::extend);
    }

    static Load<?> running() {
        return RUNNING.get();
    }

    /** Its own, or else the nearest ancestor's. */
    static byte[] tokenOf(Load<?> load) {
        return load == null ? null : load.token != null ? load.token : tokenOf(load.parent);
    }

    /** Whether this load or an ancestor is still loading that key. */
    boolean isLoading(Cacheguard client, String other) {
        return cache.client() == client && batch.stream().anyMatch(load -> load.isOpenFor(other))
                || parent != null && parent.isLoading(client, other);
    }

    boolean isOpenFor(String other) {
        return key.equals(other) && !hasEnded.get();
    }

    void joinBatch(List<? extends Load<?>> loads) {
        batch = loads;
    }

    CompletableFuture<Optional<Reply>> outcome() {
        return outcome;
    }

    private void extend() {
        // Without a limit, a loader that hangs would keep everyone else from loading the key.
        if (System.nanoTime() - startedNanos < Futures.nanos(cache.options().maxLoad())) {
            isCurrent();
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
        Load<?> outer = RUNNING.get();
        RUNNING.set(this);
        try {
            return reads.get();
        } finally {
            RUNNING.set(outer);
        }
    }

    /**
     * Stores the row, or with null its absence. The result fails only if the value can't be encoded: a fill that is
     * refused or lost is no error, since the caller has its row.
     */
    public CompletableFuture<Void> complete(V value) {
        return completeWith(value).thenApply(bytes -> null);
    }

    /** Gives the bytes that later reads will see, unless it stores none. */
    CompletableFuture<byte[]> completeWith(V value) {
        if (isUncacheable || tags.size() > MAX_TAGS) {
            return pass().thenApply(done -> null);
        }
        byte[] bytes;
        try {
            bytes = cache.encode(key, value);
        } catch (CacheguardException error) {
            return pass().thenCompose(done -> CompletableFuture.failedFuture(error));
        }
        boolean stores = token != null || cache.options().passive();
        Request fill = stores ? cache.writeOf(key, bytes, ttl, false, tags, token) : null;
        return end(fill, true, Optional.of(Reply.ofRow(bytes))).thenApply(done -> bytes);
    }

    /** Ends it as the cache's classification of errors says. The result never fails. */
    public CompletableFuture<Void> fail(Throwable error) {
        if (isCancellation(error)) {
            return cancel();
        }
        // A read that this loader made was refused, which says nothing about this key's query.
        if (error instanceof CacheguardException || cache.options().errors().apply(error) == ErrorKind.ANSWER) {
            return pass();
        }
        Duration retry = cache.options().retry();
        return end(retry.isZero() ? abort() : abort("RETRY", Checks.millis(retry)), false, Optional.empty());
    }

    /**
     * For a result that can't be stored yet, as before a commit. Unless the load has ended by then, after {@code grace}
     * the waiters run the query themselves. {@link #complete} still stores the result if nothing has changed meanwhile.
     */
    public void releaseWaitersAfter(Duration grace) {
        cache.threads().after(Checks.millis(grace), () -> {
            if (!hasEnded.get() && !hasReleasedWaiters.getAndSet(true)) {
                extender.cancel(false);
                send(abort("PASS", PASS_MS), Optional.of(MergedWaits.EACH_FOR_ITSELF));
            }
        });
    }

    /** Hands the load to the next waiter. The result never fails. */
    public CompletableFuture<Void> cancel() {
        return end(abort(), false, Optional.empty());
    }

    /** Whether, as far as this process knows, it still has its lease and any permit. */
    public boolean isHeld() {
        return !hasEnded.get() && !hasReleasedWaiters.get();
    }

    /**
     * Extends the lease, and so learns whether the key is unchanged since it was granted. The server knows nothing of
     * the result's tags yet. The result never fails, and may complete on Netty's thread.
     */
    public CompletableFuture<Boolean> isCurrent() {
        if (token == null || !isHeld()) {
            return CompletableFuture.completedFuture(false);
        }
        return cache.router()
                .send(Request.on("CACHE.EXTEND", key).with(token, leaseMs))
                .handle((reply, error) -> error == null && reply.get(0).equals(1L));
    }

    private CompletableFuture<Void> pass() {
        return end(abort("PASS", PASS_MS), true, Optional.of(MergedWaits.EACH_FOR_ITSELF));
    }

    private static boolean isCancellation(Throwable error) {
        return Thread.currentThread().isInterrupted()
                || Stream.iterate(error, Objects::nonNull, Throwable::getCause)
                        .limit(16)
                        .anyMatch(it -> it instanceof InterruptedException || it instanceof CancellationException);
    }

    private Request abort(Object... how) {
        return token == null ? null : Request.on("CACHE.ABORT", key).with(token).with(how);
    }

    private CompletableFuture<Void> end(Request request, boolean worked, Optional<Reply> forOthers) {
        if (hasEnded.getAndSet(true)) {
            return CompletableFuture.completedFuture(null);
        }
        extender.cancel(false);
        cache.stats().countLoad(worked, System.nanoTime() - startedNanos);
        return send(request, forOthers);
    }

    private CompletableFuture<Void> send(Request request, Optional<Reply> forOthers) {
        CompletableFuture<?> sent = request == null
                ? CompletableFuture.completedFuture(null)
                : cache.router().send(request);
        return sent.handle((reply, error) -> {
            // The lease ends by itself.
            if (error != null && !(error instanceof OutageException)) {
                Cacheguard.LOG.log(WARNING, "Could not end the load of " + Cacheguard.printable(key), error);
            }
            outcome.complete(forOthers);
            return null;
        });
    }
}
