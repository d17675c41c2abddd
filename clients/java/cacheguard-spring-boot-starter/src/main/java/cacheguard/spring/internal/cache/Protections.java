package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.proxy.Overlay;
import cacheguard.spring.internal.proxy.Reflection;
import cacheguard.spring.internal.redis.Factories;
import cacheguard.spring.internal.redis.Server;
import cacheguard.spring.internal.redis.Servers;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.aop.support.AopUtils;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cglib.proxy.Factory;
import org.springframework.util.ClassUtils;

/** The caches and templates of one application. */
public final class Protections {
    private static final boolean HAS_DATA_REDIS = ClassUtils.isPresent(
            "org.springframework.data.redis.core.RedisTemplate", Protections.class.getClassLoader());
    private static final boolean HAS_REDISSON =
            ClassUtils.isPresent("org.redisson.Redisson", Protections.class.getClassLoader());

    public final Servers servers;

    private final Policies policies;
    /** Null without Spring Data Redis. */
    private final Factories factories;

    private final Map<Identity, Protection> caches = new ConcurrentHashMap<>();
    /** By bean name, without their overlays. */
    private final Map<String, CacheManager> managers = new ConcurrentSkipListMap<>();

    private final Map<String, Object> templates = new ConcurrentSkipListMap<>();

    private record Identity(String managerName, String name, Class<?> type) {}

    public Protections(Servers servers, Policies policies) {
        this.servers = servers;
        this.policies = policies;
        factories = HAS_DATA_REDIS ? new Factories(servers) : null;
    }

    /** What to use in place of {@code bean}, which may be anything. */
    public Object overlay(Object bean, String name) {
        if (bean instanceof CacheManager manager && !(bean instanceof Factory) && !AopUtils.isAopProxy(bean)) {
            managers.put(name, manager);
            return mayBeInRedis(manager) && Overlay.fits(manager)
                    ? new ManagerOverlay(manager, (asked, cache) -> of(name, asked, cache), servers).face()
                    : manager;
        }
        if (factories == null) {
            return bean;
        }
        if (Reflection.isA(bean, "org.springframework.data.redis.core.RedisTemplate")) {
            templates.put(name, bean);
        }
        return factories.overlay(bean);
    }

    private boolean mayBeInRedis(CacheManager manager) {
        return !layersOf(manager).isElsewhere()
                || HAS_REDISSON && manager.getClass().getName().matches(".*(Redisson|JCache).*");
    }

    private Layers layersOf(Object root) {
        return Layers.of(root, factories, servers);
    }

    /** For a cache that a resolver gave. */
    Protection of(Cache cache) {
        CacheOverlay overlay = Overlay.behind(cache, CacheOverlay.class);
        if (overlay != null) {
            return overlay.protection;
        }
        return of("", cache.getName(), cache);
    }

    Protection of(String managerName, String askedName, Cache cache) {
        Identity identity = new Identity(managerName, cache.getName(), cache.getClass());
        Protection known = caches.get(identity);
        if (known != null) {
            return known;
        }
        Protection made = new Protection(managerName, cache.getName(), askedName, layersOf(cache), policies);
        return Objects.requireNonNullElse(caches.putIfAbsent(identity, made), made);
    }

    /**
     * Starts the gates of the caches with this name. Only then is a manager asked for a cache, which may need a tenant.
     */
    public void start(String cacheName) {
        managers.forEach((managerName, manager) -> {
            Cache cache = layersOf(manager).server() == null ? null : manager.getCache(cacheName);
            Optional.ofNullable(cache)
                    .ifPresent(it -> of(managerName, cacheName, it).start());
        });
    }

    /** Those that were asked for while the application was starting. */
    public void startKnown() {
        caches.values().forEach(Protection::start);
    }

    /** The servers that may hold tagged values. */
    public List<Server> serversOfCaches() {
        List<Server> known = Stream.concat(
                        managers.values().stream()
                                .map(manager -> layersOf(manager).server()),
                        caches.values().stream().map(Protection::server))
                .filter(Objects::nonNull)
                .distinct()
                .toList();
        return (known.isEmpty() ? servers.all() : known)
                .stream().filter(Server::mayBeOn).toList();
    }

    /** Whether its server is known not to take tags. */
    public boolean lacksModule(CacheManager manager) {
        Server server = layersOf(manager).server();
        return server != null && !server.mayBeOn() && !server.hasObstacle();
    }

    /** A manager of the application's may not know them, or need a tenant. */
    private static Collection<String> namesIn(CacheManager manager) {
        try {
            return List.copyOf(manager.getCacheNames());
        } catch (RuntimeException unknown) {
            return List.of();
        }
    }

    /** A manager's line names its caches: those that it has made, and the {@code declared} ones. */
    public List<Finding> findings(Function<String, Set<String>> declared) {
        List<Finding> all = new ArrayList<>();
        managers.forEach((name, manager) -> {
            List<Protection> own = caches.values().stream()
                    .filter(it -> it.managerName.equals(name))
                    .toList();
            Set<String> names = new TreeSet<>(declared.apply(name));
            names.addAll(namesIn(manager));
            own.forEach(cache -> names.add(cache.name));
            Layers layers = layersOf(manager);
            Finding usual = layers.server() == null && !own.isEmpty()
                    ? own.get(0).finding()
                    : Finding.of(name, layers.server(), layers);
            List<Finding> unusual = own.stream()
                    .map(Protection::finding)
                    .filter(it -> !Objects.equals(it.isProtected(), usual.isProtected()))
                    .toList();
            all.add(new Finding(name + " " + names, usual.isProtected(), usual.detail()));
            all.addAll(unusual);
        });
        caches.values().stream()
                .filter(it -> it.managerName.isEmpty() && !it.layers.isElsewhere())
                .forEach(it -> all.add(it.finding()));
        templates.forEach((name, template) -> {
            Layers layers = layersOf(template);
            all.add(
                    layers.server() == null
                            ? new Finding(name, false, "its connection factory is not Lettuce's, Jedis's or Redisson's")
                            : Finding.of(name, layers.server(), layers));
        });
        return all;
    }
}
