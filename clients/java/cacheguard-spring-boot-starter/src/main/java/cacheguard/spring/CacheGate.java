package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.Gate;
import java.util.Optional;

/**
 * As a bean, makes a cache answer null without a query for a key that is not among the listed ids. The cached method
 * must be able to return null or an empty result. The list is read at start, and again whenever Redis may have lost
 * some.
 */
public final class CacheGate {
    private final String cacheName;
    private final long expectedIds;
    private final Gate.IdLister lister;
    private volatile Gate gate;

    /** {@code lister} gives each key of the cache that has a row, as text. */
    public CacheGate(String cacheName, long expectedIds, Gate.IdLister lister) {
        this.cacheName = cacheName;
        this.expectedIds = expectedIds;
        this.lister = lister;
    }

    /**
     * Call it for each new row, within the transaction that creates it. The id is added now, and again at the commit.
     */
    public void add(Object id) {
        Gate started = gate;
        if (started != null) {
            started.add(id.toString());
            Optional.ofNullable(ThreadTransactions.current())
                    .ifPresent(it -> it.atCommit(() -> started.add(id.toString())));
        }
    }

    String cacheName() {
        return cacheName;
    }

    /** Outside the cache's own prefix, so that clearing the cache leaves it. */
    Gate start(Cacheguard client, String prefix) {
        gate = client.gate("cacheguard:gate:" + prefix, expectedIds, lister);
        return gate;
    }
}
