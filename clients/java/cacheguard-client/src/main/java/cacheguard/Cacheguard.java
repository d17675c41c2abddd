package cacheguard;

import static java.lang.System.Logger.Level.WARNING;

import cacheguard.transport.Cluster;
import cacheguard.transport.Futures;
import cacheguard.transport.Node;
import cacheguard.transport.Request;
import cacheguard.transport.Router;
import cacheguard.transport.SingleServer;
import cacheguard.transport.Threads;
import cacheguard.transport.Topology;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.protocol.ProtocolVersion;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.function.Supplier;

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
    static final System.Logger LOG = System.getLogger("cacheguard");
    private static final Duration LOCK_TTL = Duration.ofSeconds(10);

    private final Threads threads = new Threads();
    private final List<LocalLevel> localLevels = new CopyOnWriteArrayList<>();
    private final AbstractRedisClient lettuce;
    private final boolean ownsLettuce;
    private final Duration timeout;
    private final Router router;
    private final Outbox outbox;
    private final Invalidator invalidator;
    private final Permits outagePermits;
    private final Refreshes refreshes;
    private final String idPrefix = UUID.randomUUID().toString();
    private final AtomicLong ids = new AtomicLong();
    private final AtomicBoolean isClosed = new AtomicBoolean();

    Cacheguard(CacheguardBuilder options) {
        timeout = options.timeout;
        ownsLettuce = options.client == null;
        lettuce = ownsLettuce ? lettuceFor(options) : options.client.get();
        Supplier<? extends AbstractRedisClient> current = ownsLettuce ? () -> lettuce : options.client;
        Node.Settings settings = new Node.Settings(threads, timeout, this::forgetLocally);
        Topology topology = lettuce instanceof RedisClusterClient
                ? new Cluster(() -> (RedisClusterClient) current.get(), settings)
                : new SingleServer(() -> (RedisClient) current.get(), settings);
        router = new Router(topology, threads, options.maxWaiters);
        outbox = new Outbox(topology, threads, options.maxQueued);
        invalidator =
                new Invalidator(router, outbox, new Repeats(router, threads, options.maxQueued), this::forgetLocally);
        outagePermits = new Permits(options.maxOutageLoads, threads);
        refreshes = new Refreshes(options.maxRefreshes, threads);
    }

    private static AbstractRedisClient lettuceFor(CacheguardBuilder options) {
        RedisURI address = RedisURI.create(options.url);
        address.setTimeout(options.timeout);
        address.getSentinels().forEach(sentinel -> sentinel.setTimeout(options.timeout));
        return options.isCluster ? RedisClusterClient.create(address) : RedisClient.create(address);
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
        return new CacheBuilder<>(this, codec);
    }

    /** A lock with a TTL of 10 s. A thread that takes it twice gets an error. */
    public FencedLock lock(String name) {
        return new FencedLock(this, name, LOCK_TTL, false);
    }

    /** As {@link #lock}, where the thread that holds it can take it again, unless it has been lost. */
    public FencedLock reentrantLock(String name) {
        return new FencedLock(this, name, LOCK_TTL, true);
    }

    /** Starts keeping a gate built, under this key. Give it to a cache with {@link CacheBuilder#gate}. */
    public Gate gate(String name, long expectedIds, Gate.IdLister ids) {
        return new Gate(this, name, expectedIds, ids);
    }

    /** Removes the keys' values, and voids their loads. Call it after the commit, or inside a {@link UnitOfWork}. */
    public Delivery invalidate(Collection<String> keys, Invalidation options) {
        return Futures.join(declare(keys, options, OnOutage.RAISE));
    }

    /** As {@link #invalidate}, without blocking. */
    public CompletableFuture<Delivery> invalidateAsync(Collection<String> keys, Invalidation options) {
        return offNetty(declare(keys, options, OnOutage.RAISE));
    }

    /**
     * Invalidates the values and loads that carry the tag, on every primary. This process's local levels are emptied.
     */
    public Delivery invalidateTag(String tag, Invalidation options) {
        return Futures.join(broadly(() -> invalidator.tag(tag, options)));
    }

    /** As {@link #invalidateTag}, without blocking. */
    public CompletableFuture<Delivery> invalidateTagAsync(String tag, Invalidation options) {
        return offNetty(broadly(() -> invalidator.tag(tag, options)));
    }

    /**
     * Invalidates every cached value whose key starts so. It finds them by {@code SCAN}, so its time grows with all
     * keys. Locks, filters and other types stay. A lag covers only the keys that exist now, where a tag's covers later
     * ones too.
     */
    public Delivery invalidatePrefix(String prefix, Invalidation options) {
        return Futures.join(broadly(() -> invalidator.prefix(prefix, options)));
    }

    /** As {@link #invalidatePrefix}, without blocking. */
    public CompletableFuture<Delivery> invalidatePrefixAsync(String prefix, Invalidation options) {
        return offNetty(broadly(() -> invalidator.prefix(prefix, options)));
    }

    /** How many invalidations wait for Redis to come back. */
    public int queued() {
        return outbox.size();
    }

    /**
     * Checks that every primary answers and has the module.
     *
     * @throws CacheguardException if not; an {@link OutageException} if one is down
     */
    public void check() {
        Function<Node, CompletableFuture<List<Object>>> probe =
                node -> router.sendTo(node, Request.keyless("CACHE.HELLO"));
        Futures.join(router.topology()
                .primaries()
                .thenCompose(nodes -> Futures.all(nodes.stream().map(probe).toList())));
    }

    /** Waits for background refreshes and queued invalidations, each for at most the time-out, and disconnects. */
    @Override
    public void close() {
        if (isClosed.getAndSet(true)) {
            return;
        }
        try {
            refreshes.awaitAll(timeout);
            outbox.sendAll().get(Futures.nanos(timeout), TimeUnit.NANOSECONDS);
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
        } catch (ExecutionException | TimeoutException error) {
            LOG.log(WARNING, "Closing with " + outbox.size() + " invalidations that were never sent");
        }
        router.close();
        threads.close();
        if (ownsLettuce) {
            lettuce.shutdownAsync(0, timeout.toMillis(), TimeUnit.MILLISECONDS);
        }
    }

    /** So that a key can't forge a line of the log. */
    static String printable(String text) {
        return text.replaceAll("\\p{Cntrl}", "?");
    }

    /** Unique among all processes. */
    String newId() {
        return idPrefix + ids.incrementAndGet();
    }

    /** For the end of a load. It gives null in place of an error, since a lease ends by itself. */
    CompletableFuture<List<Object>> tell(String key, Request request) {
        return router.send(request).exceptionally(error -> {
            if (!(Futures.cause(error) instanceof OutageException)) {
                LOG.log(WARNING, "Could not end the load of " + printable(key), error);
            }
            return null;
        });
    }

    /** Invalidates at once, or as part of this thread's transaction. */
    CompletableFuture<Delivery> declare(Collection<String> keys, Invalidation options, OnOutage onOutage) {
        UnitOfWork unit = UnitOfWork.current();
        return unit == null
                ? invalidator.declare(keys, options)
                : Invalidator.slowest(keys.stream()
                        .map(key -> unit.change(this, key, options, onOutage, null, null))
                        .toList());
    }

    /** In a transaction it is sent again at the end. */
    private static CompletableFuture<Delivery> broadly(Supplier<CompletableFuture<Delivery>> invalidation) {
        CompletableFuture<Delivery> sent = invalidation.get();
        Optional.ofNullable(UnitOfWork.current()).ifPresent(unit -> unit.repeatAtEnd(invalidation));
        return sent;
    }

    <T> CompletableFuture<T> offNetty(CompletableFuture<T> future) {
        return future.whenCompleteAsync((value, error) -> {}, threads);
    }

    LocalLevel register(LocalLevel level) {
        if (lettuce.getOptions().getConfiguredProtocolVersion() == ProtocolVersion.RESP2) {
            throw new IllegalStateException("a local level needs RESP3, and the Lettuce client is set to RESP2");
        }
        localLevels.add(level);
        return level;
    }

    void forgetLocally(String key) {
        localLevels.forEach(level -> level.forget(key));
    }

    Threads threads() {
        return threads;
    }

    Router router() {
        return router;
    }

    Outbox outbox() {
        return outbox;
    }

    Invalidator invalidator() {
        return invalidator;
    }

    Permits outagePermits() {
        return outagePermits;
    }

    Refreshes refreshes() {
        return refreshes;
    }
}
