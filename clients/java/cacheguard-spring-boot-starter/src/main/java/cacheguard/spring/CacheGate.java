package cacheguard.spring;

import cacheguard.Gate;
import cacheguard.Cacheguard;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;

/**
 * As a bean, makes a cache answer null without a query for a key that is not among the listed ids. The cached method
 * must be able to return null or an empty result. The list is read at start, and again whenever Redis may have lost
 * some.
 */
public final class CacheGate {
    private final String cacheName;
    private final long expectedIds;
    private final Gate.IdLister lister;
    /** One for each manager that has the cache. */
    private final List<Gate> gates = new CopyOnWriteArrayList<>();

    private volatile Runnable starter = () -> {};

    /** {@code lister} gives each key of the cache that has a row, as text. */
    public CacheGate(String cacheName, long expectedIds, Gate.IdLister lister) {
        this.cacheName = cacheName;
        this.expectedIds = expectedIds;
        this.lister = lister;
    }

    /**
     * Call it for each new row, within the transaction that creates it. The id is added now, and again at the commit.
     * While Redis is down or takes no writes it throws, so that the row isn't committed and then hidden.
     */
    public void add(Object id) {
        // A row can be made while the application is still starting.
        if (gates.isEmpty()) {
            starter.run();
        }
        String text = id.toString();
        for (Gate gate : gates) {
            CacheguardCache.translating(() -> {
                gate.add(text);
                return null;
            });
            Optional.ofNullable(ThreadTransactions.current()).ifPresent(it -> it.atCommit(() -> gate.addAgain(text)));
        }
    }

    void startWith(Runnable start) {
        starter = start;
    }

    String cacheName() {
        return cacheName;
    }

    /** Outside the cache's own prefix, so that clearing the cache leaves it. */
    Gate start(Cacheguard client, String prefix) {
        Gate gate = client.gate("cacheguard:gate:" + prefix, expectedIds, lister);
        gates.add(gate);
        return gate;
    }
}
