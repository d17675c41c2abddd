package cacheguard.spring.internal.redis;

import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;

/** The servers of one application. */
public final class Servers implements AutoCloseable {
    private final Map<Object, Server> bySource = Collections.synchronizedMap(new IdentityHashMap<>());
    private final Supplier<Server.Options> options;
    private volatile boolean heedsExpiries;

    public Servers(Supplier<Server.Options> options) {
        this.options = options;
    }

    /** {@code source} is a connection factory, or a Redisson client's connections. */
    Server of(Object source, Supplier<Server.Connector> connector) {
        return bySource.computeIfAbsent(source, it -> new Server(connector, options.get()));
    }

    public List<Server> all() {
        synchronized (bySource) {
            return List.copyOf(bySource.values());
        }
    }

    /** The application acts when a key expires, and would take the end of a lease for that. */
    public void heedExpiries() {
        heedsExpiries = true;
    }

    boolean leasesPlainKeys() {
        return !heedsExpiries;
    }

    @Override
    public void close() {
        all().forEach(Server::close);
    }
}
