package cacheguard.spring.internal.redis;

import cacheguard.internal.cache.Plain;
import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Keys;
import cacheguard.internal.transport.Request;
import cacheguard.spring.internal.work.ThreadTransactions;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;

/** The commands of hand-written code. They may be of a lock, a counter or a code, and none of those may be lost. */
public class ByHand extends Intent {
    private static final Set<String> STRINGS = Set.of("string", "CGentry--");

    private final RequestScope scope = RequestScope.current();
    private final Unit unit = ThreadTransactions.unitOf(ThreadTransactions.current());
    private final Servers servers;
    /** The keys of the delete that is under way for which a change is to be opened. */
    private Set<String> changing = Set.of();

    public ByHand(Servers servers) {
        this.servers = servers;
    }

    /** Whether the keys are those of a cache, and so strings. */
    protected boolean isOfACache() {
        return false;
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
        return scope == null && unit == null && server.queued() == 0 ? null : CompletableFuture.completedFuture(read(server, key));
    }

    protected final byte[] read(Server server, String key) {
        Plain plain = on(server);
        byte[] value = plain.ownValue(key);
        value = value != null ? value : plain.get(key, servers.leasesPlainKeys());
        if (value == null) {
            server.strings.note(key, true);
        }
        return value;
    }

    /** Whether {@code EXISTS} stands for a {@code GET} here, since a set has followed it before. */
    boolean readsByExists(Server server, String key) {
        return scope != null && on(server).isSetAfterAMiss(key);
    }

    void noteAbsence(Server server, String key) {
        on(server).noteAbsence(key);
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
        return on(server).set(key, value, ttl);
    }

    @Override
    public void noteWrite(Server server, String key, boolean isSet) {
        (isSet ? server.strings : server.others).note(key, true);
        on(server).noteWrite(key);
    }

    /**
     * An open change makes its key a string to everybody, and removes what is there. So a key gets none unless it is
     * known to be a string, and no lock.
     */
    @Override
    public CompletableFuture<?> delete(Server server, List<String> keys) {
        List<String> candidates = keys.stream()
                .filter(key -> on(server).changesOnDelete(key) && !server.others.has(key))
                .toList();
        if (!isOfACache()) {
            Futures.join(Futures.all(candidates.stream()
                    .filter(key -> !server.strings.has(key))
                    .map(key -> learnType(server, key))
                    .toList()));
        }
        changing = candidates.stream().filter(key -> isOfACache() || server.strings.has(key) && !server.others.has(key)).collect(Collectors.toSet());
        return null;
    }

    private static CompletableFuture<Void> learnType(Server server, String key) {
        return server.client().router.send(Request.on("TYPE", key)).thenAccept(reply -> {
            String type = Request.text(reply.get(0));
            if (!type.equals("none")) {
                (STRINGS.contains(type) ? server.strings : server.others).note(key, true);
            }
        });
    }

    @Override
    public CompletableFuture<?> noteDelete(Server server, List<String> keys) {
        return CompletableFuture.allOf(keys.stream()
                .map(key -> on(server).noteDelete(key, changing.contains(key)))
                .toArray(CompletableFuture<?>[]::new));
    }
}
