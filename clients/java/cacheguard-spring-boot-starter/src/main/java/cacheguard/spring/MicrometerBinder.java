package cacheguard.spring;

import cacheguard.CacheguardMetrics;
import cacheguard.GuardedCache;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.util.StringUtils;

/**
 * Spring Boot binds only the caches that exist at start, and their counters stay at zero unless statistics are turned
 * on. These take their place, with the tags that it would give.
 */
final class MicrometerBinder implements Settings.MetricsBinder {
    private static final String SUFFIX = "cacheManager";

    private final ObjectProvider<MeterRegistry> registries;
    /** A meter holds its cache only weakly. */
    private final Set<GuardedCache<?>> bound = ConcurrentHashMap.newKeySet();

    MicrometerBinder(ObjectProvider<MeterRegistry> registries) {
        this.registries = registries;
    }

    @Override
    public void bind(String managerName, String cacheName, GuardedCache<?> cache) {
        boolean hasSuffix =
                managerName.length() > SUFFIX.length() && StringUtils.endsWithIgnoreCase(managerName, SUFFIX);
        String manager = hasSuffix ? managerName.substring(0, managerName.length() - SUFFIX.length()) : managerName;
        Tags tags = Tags.of("cache.manager", manager, "name", cacheName);
        bound.add(cache);
        registries.ifUnique(registry -> {
            Stream.of(
                            registry.find("cache.gets").tag("result", "hit"),
                            registry.find("cache.gets").tag("result", "miss"),
                            registry.find("cache.puts"))
                    .flatMap(search -> search.tags(tags).meters().stream())
                    .forEach(registry::remove);
            new CacheguardMetrics(cache, cacheName, tags).bindTo(registry);
        });
    }
}
