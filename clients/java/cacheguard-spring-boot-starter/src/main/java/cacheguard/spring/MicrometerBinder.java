package cacheguard.spring;

import cacheguard.CacheguardMetrics;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.util.StringUtils;

/**
 * Spring Boot binds only the caches that exist at start, and knows none of this kind. The tags are the ones it would
 * give.
 */
final class MicrometerBinder implements ManagerCaches.MetricsBinder {
    private static final String SUFFIX = "cacheManager";

    private final ObjectProvider<MeterRegistry> registries;
    private final Set<CacheguardCache> bound = ConcurrentHashMap.newKeySet();

    MicrometerBinder(ObjectProvider<MeterRegistry> registries) {
        this.registries = registries;
    }

    @Override
    public void bind(String managerName, CacheguardCache cache) {
        boolean hasSuffix =
                managerName.length() > SUFFIX.length() && StringUtils.endsWithIgnoreCase(managerName, SUFFIX);
        String manager = hasSuffix ? managerName.substring(0, managerName.length() - SUFFIX.length()) : managerName;
        Tags tags = Tags.of("cache.manager", manager, "name", cache.getName());
        if (bound.add(cache)) {
            registries.ifUnique(new CacheguardMetrics(cache.guarded(), cache.getName(), tags)::bindTo);
        }
    }
}
