package cacheguard;

import static java.lang.System.Logger.Level.WARNING;

import io.lettuce.core.AbstractRedisClient;
import java.time.Duration;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Sets up a {@link Cacheguard}. Give it a {@link #url} or a {@link #client}. */
public final class CacheguardBuilder {
    String url;
    boolean isCluster;
    Supplier<? extends AbstractRedisClient> client;
    Duration timeout = Duration.ofSeconds(5);
    int maxWaiters = 100;
    int maxRefreshes = 8;
    int maxOutageLoads = 4;
    int maxQueued = 10_000;

    CacheguardBuilder() {}

    /**
     * A {@code redis://}, {@code rediss://} or {@code redis-sentinel://} URL, in Lettuce's form, with any user and
     * password.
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
        Cacheguard made = new Cacheguard(this);
        try {
            made.check();
        } catch (OutageException down) {
            Throwable root = Stream.<Throwable>iterate(down, Objects::nonNull, Throwable::getCause)
                    .reduce((outer, inner) -> inner)
                    .orElseThrow();
            if (String.valueOf(root.getMessage()).matches("(?s)(WRONGPASS|NOAUTH|ERR AUTH).*")) {
                made.close();
                throw new CacheguardException("Redis refused the user or password: " + root.getMessage(), down);
            }
            Cacheguard.LOG.log(WARNING, "Redis can't be reached yet: " + root);
        } catch (RuntimeException error) {
            made.close();
            throw error;
        }
        return made;
    }
}
