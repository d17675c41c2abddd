package cacheguard.spring;

import cacheguard.Gate;
import cacheguard.OutageException;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.GateKeeper;
import cacheguard.spring.internal.work.ThreadTransactions;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/**
 * As a bean, makes a cache answer null without a query for a key that is not among the listed ids. The cached method
 * must be able to return null or an empty result. The list is read at start, and again whenever Redis may have lost
 * some.
 */
public final class CacheGate {
    private final String cacheName;
    private final long expectedIds;
    private final Gate.IdLister lister;
    /** By the client and the key prefix of each cache that has its name. */
    private final Map<List<Object>, GateKeeper> gates = new ConcurrentHashMap<>();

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
            startNow();
        }
        String text = id.toString();
        for (Gate gate : gates.values()) {
            try {
                gate.add(text);
            } catch (OutageException down) {
                throw Outages.error(down.getMessage(), down);
            }
            Optional.ofNullable(ThreadTransactions.current()).ifPresent(it -> it.atEnd(commits -> gate.addAgain(text)));
        }
    }

    void startNow() {
        starter.run();
    }

    void startWith(Runnable start) {
        starter = start;
    }

    String cacheName() {
        return cacheName;
    }

    /** Outside the cache's own prefix, so that clearing the cache leaves it. */
    GateKeeper start(Client client, String prefix) {
        return gates.computeIfAbsent(
                List.of(client, prefix),
                it -> new GateKeeper(client, "cacheguard:gate:" + prefix, expectedIds, lister));
    }
}
