package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.proxy.Overlay;
import cacheguard.spring.internal.redis.Servers;
import java.lang.reflect.Method;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiFunction;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cglib.proxy.Factory;

/** Gives out the manager's own caches, each under an overlay. */
final class ManagerOverlay extends Overlay {
    private static final Classes CLASSES = new Classes(Set.of("getCache"));

    private final CacheManager manager;
    private final BiFunction<String, Cache, Protection> protections;
    private final Servers servers;

    /** The one that it last gave out for each cache. */
    private final Map<Protection, CacheOverlay> overlays = new ConcurrentHashMap<>();

    /** {@code protections} is given a cache, and the name by which it was asked for. */
    ManagerOverlay(CacheManager manager, BiFunction<String, Cache, Protection> protections, Servers servers) {
        this.manager = manager;
        this.servers = servers;
        this.protections = protections;
    }

    Object face() {
        return makeLastingFace(CLASSES);
    }

    @Override
    public Object loadObject() {
        return manager;
    }

    @Override
    protected Object take(Object self, Method method, Object[] arguments) {
        if (!method.getName().equals("getCache") || arguments.length != 1 || !(arguments[0] instanceof String asked)) {
            return passOn(method, arguments);
        }
        Cache cache = manager.getCache(asked);
        // The manager may have passed the question on to another.
        if (cache == null || cache instanceof Factory) {
            return cache;
        }
        Protection protection = protections.apply(asked, cache);
        CacheOverlay known = overlays.get(protection);
        if (known != null && known.loadObject() == cache) {
            return known.face;
        }
        if (protection.server() == null || (known == null && !Overlay.fits(cache))) {
            return cache;
        }
        CacheOverlay made = new CacheOverlay(cache, protection, servers);
        overlays.put(protection, made);
        return made.face;
    }
}
