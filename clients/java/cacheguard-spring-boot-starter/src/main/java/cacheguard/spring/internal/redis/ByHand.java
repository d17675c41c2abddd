package cacheguard.spring.internal.redis;

import cacheguard.internal.cache.Plain;
import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.transport.Keys;
import cacheguard.spring.internal.work.ThreadTransactions;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** The commands of hand-written code. They may be of a lock, a counter or a code, and none of those may be lost. */
public class ByHand extends Intent {
    private final RequestScope scope = RequestScope.current();
    private final Unit unit = ThreadTransactions.unitOf(ThreadTransactions.current());
    private final Servers servers;

    public ByHand(Servers servers) {
        this.servers = servers;
    }

    private Plain on(Server server) {
        return new Plain(server.core(), scope, unit);
    }

    @Override
    public boolean takesAnyHit(Server server, String key) {
        return on(server).ownValue(key) == null;
    }

    @Override
    public CompletableFuture<byte[]> get(Server server, String key) {
        // Without a request no set can follow it, but a queued invalidation must come first.
        return scope == null && unit == null && server.queued() == 0
                ? null
                : CompletableFuture.completedFuture(read(server, key, true));
    }

    protected final byte[] read(Server server, String key, boolean mayLease) {
        Plain plain = on(server);
        byte[] value = plain.ownValue(key);
        return value != null ? value : plain.get(key, mayLease && servers.leasesPlainKeys());
    }

    /**
     * After {@code EXISTS} has said no. A lease makes its key a string to everybody, and a key of the same shape may be
     * about to become a list.
     */
    CompletableFuture<byte[]> getAfterAbsence(Server server, String key) {
        on(server).noteAbsence(key);
        return scope != null && on(server).isSetAfterAMiss(key) || !takesAnyHit(server, key)
                ? CompletableFuture.completedFuture(read(server, key, server.strings.has(key)))
                : null;
    }

    /** Null for nothing. */
    byte[] ownValue(Server server, String key) {
        return on(server).ownValue(key);
    }

    CompletableFuture<?> publish(Server server, String key) {
        return on(server).publish(key);
    }

    void noteMisses(Server server, List<String> keys) {
        on(server).noteMisses(keys);
    }

    /** An {@code MSET} is atomic, so it is taken apart only if it is nothing but fills. */
    CompletableFuture<?> setAll(Server server, Map<byte[], byte[]> values) {
        Plain plain = on(server);
        if (!values.keySet().stream().map(Keys::textOf).allMatch(plain::followsAMiss)) {
            return null;
        }
        return CompletableFuture.allOf(values.entrySet().stream()
                .map(each -> plain.set(Keys.textOf(each.getKey()), each.getValue(), null))
                .toArray(CompletableFuture<?>[]::new));
    }

    @Override
    public CompletableFuture<?> set(Server server, String key, byte[] value, Duration ttl) {
        if (on(server).followsAnAbsence(key)) {
            server.strings.note(key, true);
        }
        return on(server).set(key, value, ttl);
    }

    @Override
    public void noteWrite(Server server, String key, boolean isSet) {
        on(server).noteWrite(key, isSet);
    }

    @Override
    public CompletableFuture<?> beforeDelete(Server server, List<String> keys) {
        return unit == null
                ? null
                : CompletableFuture.allOf(
                        keys.stream().map(on(server)::beforeDelete).toArray(CompletableFuture<?>[]::new));
    }

    @Override
    public void noteDelete(Server server, List<String> keys) {
        keys.forEach(on(server)::noteDelete);
    }
}
