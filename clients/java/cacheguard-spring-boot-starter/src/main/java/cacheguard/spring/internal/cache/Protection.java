package cacheguard.spring.internal.cache;

import cacheguard.Codec;
import cacheguard.OnOutage;
import cacheguard.UnavailableException;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.CacheFace;
import cacheguard.internal.cache.CacheOptions;
import cacheguard.internal.client.Client;
import cacheguard.internal.transport.Log;
import cacheguard.spring.internal.redis.Server;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiFunction;
import java.util.function.Supplier;

/** What is kept for one of the application's caches, whichever object stands for it at the moment. */
final class Protection {
    final String managerName;
    final String name;

    final Layers layers;
    final CacheOptions options;
    /** Whether a cached method or a loader reads it. They would wait far longer for a lease that is never set. */
    volatile boolean hasLoaders;

    private final List<String> names;
    private final Policies policies;
    private final Map<Server, CacheCore<byte[]>> cores = new ConcurrentHashMap<>();
    /** The one that was found among its parts, or else that its commands have reached. Null for none. */
    private volatile Server server;

    private volatile boolean hasMissedElsewhere;
    /** What the keys that a gate knows begin with. Null without a gate, or once the keys turn out to vary. */
    private volatile String gatedPrefix;

    Protection(String managerName, String name, String askedName, Layers layers, Policies policies) {
        this.managerName = managerName;
        this.name = name;
        this.layers = layers;
        this.policies = policies;
        names = List.of(name, askedName);
        options = policies.optionsOf(names);
        options.errors = DatabaseErrors::kindOf;
        options.isDeferred = layers.defers();
        server = layers.server();
    }

    Server server() {
        return server;
    }

    boolean isBeside() {
        return layers.redissonMap() != null;
    }

    boolean isOn() {
        return server != null && server.isOn();
    }

    boolean loadsInAnOutage() {
        return options.onOutage == OnOutage.LOAD;
    }

    boolean hasLag() {
        return !options.invalidation.lag().isZero();
    }

    /** A read has missed without a command that cacheguard could see. */
    void noteMissElsewhere() {
        hasMissedElsewhere = true;
    }

    Finding finding() {
        String title = managerName.isEmpty() ? "cache " + name : "cache " + name + " of " + managerName;
        if (server == null && hasMissedElsewhere && !layers.isElsewhere()) {
            return new Finding(title, false, "its reads go through no RedisConnectionFactory bean");
        }
        return Finding.of(title, server, layers);
    }

    /** Starts its gate and its metrics, unless the server is known to lack the module. */
    void start() {
        if (server != null && server.mayBeOn()) {
            coreOn(server);
        }
    }

    CacheCore<byte[]> coreOn(Server reached) {
        CacheCore<byte[]> known = cores.get(reached);
        return known != null ? known : makeCore(reached);
    }

    private CacheCore<byte[]> makeCore(Server reached) {
        CacheOptions own = options.clone();
        if (isBeside()) {
            own.stale = own.refresh = Duration.ZERO;
            own.jitterPercent = own.localEntries = 0;
        } else if (layers.prefix() != null && reached == layers.server()) {
            addGate(own, reached.client(), layers.prefix());
        }
        if (own.localEntries > 0 && !reached.client().router.tracks()) {
            Log.warn("The cache " + name + " has no local level, since that needs Lettuce and RESP3", null);
            own.localEntries = 0;
        }
        CacheCore<byte[]> made = new CacheCore<>(reached.client(), Codec.bytes(), own);
        CacheCore<byte[]> first = cores.putIfAbsent(reached, made);
        server = server == null ? reached : server;
        if (first == null && cores.size() == 1 && !isBeside()) {
            policies.noteInUse(managerName, name, new CacheFace<>(made));
        }
        return first == null ? made : first;
    }

    private void addGate(CacheOptions own, Client client, Supplier<String> keyPrefix) {
        // A gate lists its ids for no tenant in particular.
        own.gate = name.equals(names.get(1)) ? policies.startGate(name, client, keyPrefix) : null;
        if (own.gate != null) {
            String prefix = keyPrefix.get();
            gatedPrefix = prefix;
            own.idOfKey = key -> gatedPrefix != null && key.startsWith(prefix) ? key.substring(prefix.length()) : null;
        }
    }

    /** Before each read. A tenant in the key would be taken for part of an id. */
    void checkGate(Object key, String keyInRedis) {
        String prefix = gatedPrefix;
        if (prefix != null && !keyInRedis.equals(prefix + key)) {
            gatedPrefix = null;
            Log.warn("The gate of " + name + " passes every id, since its keys are more than a prefix and an id", null);
        }
    }

    /** With a lag, each value has a tag that stands for the whole cache, so that a clear covers later fills too. */
    List<String> ownTags() {
        return !hasLag()
                ? List.of()
                : List.of((layers.prefix() == null ? name : layers.prefix().get()) + "*");
    }

    /** The fallback's result. Without one it throws the refusal. */
    Object despite(Object key, UnavailableException refusal) {
        BiFunction<Object, UnavailableException, Object> fallback = policies.fallbackOf(names);
        if (fallback == null) {
            throw refusal;
        }
        return fallback.apply(key, refusal);
    }
}
