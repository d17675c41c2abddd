package cacheguard;

import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.transport.Lettuce;
import cacheguard.internal.transport.LettuceRouter;
import cacheguard.internal.transport.Log;
import io.lettuce.core.AbstractRedisClient;
import java.time.Duration;
import java.util.function.Supplier;

/** Sets up a {@link Cacheguard}. Give it a {@link #url} or a {@link #client}. */
public final class CacheguardBuilder {
    private String url;
    private boolean isCluster;
    private String sentinel;
    private Supplier<? extends AbstractRedisClient> client;
    private Duration timeout = Client.Limits.DEFAULT.timeout();
    private int maxWaiters = Client.Limits.DEFAULT.maxWaiters();
    private int maxRefreshes = Client.Limits.DEFAULT.maxRefreshes();
    private int maxOutageLoads = Client.Limits.DEFAULT.maxOutageLoads();
    private int maxQueued = Client.Limits.DEFAULT.maxQueued();

    CacheguardBuilder() {}

    /**
     * A {@code redis://}, {@code rediss://} or {@code redis-sentinel://} URL, in Lettuce's form, with any user and
     * password. For a cluster or Sentinel there may be several, apart by spaces.
     */
    public CacheguardBuilder url(String address) {
        url = address.strip();
        return this;
    }

    /** Says that the URL is that of a node of a cluster. */
    public CacheguardBuilder cluster(boolean cluster) {
        isCluster = cluster;
        return this;
    }

    /**
     * Says that the URLs name Sentinels, which know the primary by this name. Their own login goes in the URL's
     * {@code sentinel_username} and {@code sentinel_password}.
     */
    public CacheguardBuilder sentinel(String primary) {
        sentinel = primary;
        return this;
    }

    /**
     * The application's own {@code RedisClient}, which must have a default URI, or {@code RedisClusterClient}. Its
     * credentials and TLS are used for connections of this library's own, and it is not closed with them.
     */
    public CacheguardBuilder client(AbstractRedisClient own) {
        return client(() -> own);
    }

    /**
     * As {@link #client(AbstractRedisClient)}, for a client that is replaced now and then, as Spring's is on a restart.
     */
    public CacheguardBuilder client(Supplier<? extends AbstractRedisClient> current) {
        client = current;
        return this;
    }

    /** How long a server may be silent before it counts as down. The default is 5 s. */
    public CacheguardBuilder timeout(Duration time) {
        timeout = Checks.positive("timeout", time);
        return this;
    }

    /** How many connections may block at once, each for one key or lock. Further callers poll. The default is 100. */
    public CacheguardBuilder maxWaiters(int count) {
        maxWaiters = Checks.positive("maxWaiters", count);
        return this;
    }

    /** How many refreshes may run in the background at once. The default is 8. */
    public CacheguardBuilder maxRefreshes(int count) {
        maxRefreshes = Checks.positive("maxRefreshes", count);
        return this;
    }

    /** How many queries may run at once while Redis is down, under {@link OnOutage#LOAD}. The default is 4. */
    public CacheguardBuilder maxOutageLoads(int count) {
        maxOutageLoads = Checks.positive("maxOutageLoads", count);
        return this;
    }

    /** How many invalidations are kept while Redis is down. One more throws. The default is 10,000. */
    public CacheguardBuilder maxQueued(int count) {
        maxQueued = Checks.positive("maxQueued", count);
        return this;
    }

    /**
     * Connects. If Redis is down, it goes on trying in the background.
     *
     * @throws CacheguardException if Redis refuses the credentials, or lacks the module
     */
    public Cacheguard build() {
        if ((url == null) == (client == null)) {
            throw new IllegalStateException("give either a url or a client");
        }
        AbstractRedisClient own = url == null ? null : Lettuce.of(url, isCluster, sentinel, timeout);
        Client.Limits limits = new Client.Limits(timeout, maxWaiters, maxRefreshes, maxOutageLoads, maxQueued);
        Cacheguard made = new Cacheguard(
                new Client(settings -> new LettuceRouter(own == null ? client : () -> own, settings), limits),
                own == null ? () -> {} : () -> Lettuce.shutDown(own));
        try {
            made.check();
        } catch (OutageException down) {
            Log.warn("Redis can't be reached yet: " + down.getMessage(), null);
        } catch (RuntimeException error) {
            made.close();
            throw error;
        }
        return made;
    }
}
