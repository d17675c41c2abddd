package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.proxy.Overlay;
import java.lang.reflect.Method;
import java.util.Set;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cglib.proxy.Factory;

/** Gives out the manager's own caches, each under an overlay. */
final class ManagerOverlay extends Overlay {
    private static final Classes CLASSES = new Classes(Set.of("getCache"));

    private final CacheManager manager;
    private final String name;
    private final Protections protections;

    ManagerOverlay(CacheManager manager, String name, Protections protections) {
        this.manager = manager;
        this.name = name;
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
        Protection protection = protections.of(name, asked, cache);
        CacheOverlay known = protection.overlay;
        if (known != null && known.loadObject() == cache) {
            return known.face;
        }
        if (protection.server() == null || (known == null && !Overlay.fits(cache))) {
            return cache;
        }
        CacheOverlay made = new CacheOverlay(cache, protection, protections.servers);
        protection.overlay = made;
        return made.face;
    }
}
