package cacheguard;

import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.GateKeeper;
import cacheguard.internal.transport.Futures;
import java.time.Duration;
import java.util.Collection;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * The connection to Redis, from which caches, locks and gates are made. Keep one for the life of the process.
 *
 * <pre>{@code
 * Cacheguard redis = Cacheguard.connect("redis://127.0.0.1:6390");
 * GuardedCache<String> goods = redis.cache(Codec.text()).ttl(Duration.ofMinutes(5)).build();
 * String name = goods.get("goods:42", load -> database.findName(42));
 * }</pre>
 */
public final class Cacheguard implements AutoCloseable {
    private static final Duration LOCK_TTL = Duration.ofSeconds(10);

    private final Client client;
    private final Runnable afterClosing;

    Cacheguard(Client client, Runnable afterClosing) {
        this.client = client;
        this.afterClosing = afterClosing;
    }

    /** Connects to one server, or through Sentinel, with the default options. */
    public static Cacheguard connect(String url) {
        return builder().url(url).build();
    }

    /** For a cluster, the application's own Lettuce client, or other options. */
    public static CacheguardBuilder builder() {
        return new CacheguardBuilder();
    }

    /** Starts a cache of the values that the codec takes. Its keys are used as they are given, with no prefix. */
    public <V> CacheBuilder<V> cache(Codec<V> codec) {
        return new CacheBuilder<>(client, codec);
    }

    /** A lock with a TTL of 10 s. A thread that takes it twice gets an error. */
    public FencedLock lock(String name) {
        return new FencedLock(client, name, LOCK_TTL, false);
    }

    /** As {@link #lock}, where the thread that holds it can take it again, unless it has been lost. */
    public FencedLock reentrantLock(String name) {
        return new FencedLock(client, name, LOCK_TTL, true);
    }

    /** Starts keeping a gate built, under this key. Give it to a cache with {@link CacheBuilder#gate}. */
    public Gate gate(String name, long expectedIds, Gate.IdLister ids) {
        return new GateKeeper(client, name, expectedIds, ids);
    }

    /** Removes the keys' values, and voids their loads. Call it after the commit, or inside a {@link UnitOfWork}. */
    public Delivery invalidate(Collection<String> keys, Invalidation options) {
        return Futures.join(Unit.invalidate(client, keys, options, OnOutage.RAISE));
    }

    /** As {@link #invalidate}, without blocking. */
    public CompletableFuture<Delivery> invalidateAsync(Collection<String> keys, Invalidation options) {
        return client.offNetty(Unit.invalidate(client, keys, options, OnOutage.RAISE));
    }

    /**
     * Invalidates the values and loads that carry the tag, on every primary. This process's local levels are emptied.
     */
    public Delivery invalidateTag(String tag, Invalidation options) {
        return Futures.join(Unit.invalidateBroadly(() -> client.invalidator.tag(tag, options)));
    }

    /** As {@link #invalidateTag}, without blocking. */
    public CompletableFuture<Delivery> invalidateTagAsync(String tag, Invalidation options) {
        return client.offNetty(Unit.invalidateBroadly(() -> client.invalidator.tag(tag, options)));
    }

    /**
     * Invalidates every cached value whose key starts so. It finds them by {@code SCAN}, so its time grows with all
     * keys. Locks, filters and other types stay. A lag covers only the keys that exist now, where a tag's covers later
     * ones too.
     */
    public Delivery invalidatePrefix(String prefix, Invalidation options) {
        return Futures.join(sendPrefix(prefix, options));
    }

    /** As {@link #invalidatePrefix}, without blocking. */
    public CompletableFuture<Delivery> invalidatePrefixAsync(String prefix, Invalidation options) {
        return client.offNetty(sendPrefix(prefix, options));
    }

    private CompletableFuture<Delivery> sendPrefix(String prefix, Invalidation options) {
        CompletableFuture<Delivery> sent = Unit.invalidateBroadly(() -> client.invalidator.prefix(prefix, options));
        Optional.ofNullable(RequestScope.current())
                .ifPresent(scope -> scope.forgetMisses(key -> key.startsWith(prefix)));
        return sent;
    }

    /** How many invalidations wait for Redis to come back. */
    public int queued() {
        return client.outbox.size();
    }

    /**
     * Checks that every primary answers and has the module.
     *
     * @throws CacheguardException if not; an {@link OutageException} if one is down
     */
    public void check() {
        Futures.join(client.hello());
    }

    /** Waits for background refreshes and queued invalidations, each for at most the time-out, and disconnects. */
    @Override
    public void close() {
        client.close();
        afterClosing.run();
    }
}
