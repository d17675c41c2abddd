package cacheguard.spring.internal.cache;

import cacheguard.GuardedCache;
import cacheguard.UnavailableException;
import cacheguard.internal.cache.CacheOptions;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.GateKeeper;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Supplier;

/** What the application has set for its caches. A cache has its own name, and the one by which it was asked for. */
public interface Policies {
    CacheOptions optionsOf(List<String> names);

    /** Null for none. */
    BiFunction<Object, UnavailableException, Object> fallbackOf(List<String> names);

    /** Null if the cache has none. */
    GateKeeper startGate(String name, Client client, Supplier<String> prefix);

    /** When a cache first reaches its server. */
    void noteInUse(String managerName, String name, GuardedCache<?> guarded);
}
