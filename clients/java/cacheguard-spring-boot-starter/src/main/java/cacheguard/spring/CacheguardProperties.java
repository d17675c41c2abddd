package cacheguard.spring;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.boot.context.properties.ConfigurationProperties;

/** The {@code cacheguard.*} properties. */
@ConfigurationProperties("cacheguard")
public class CacheguardProperties extends CacheSettings {
    /** Whether to protect the Redis caches. If not, they are Spring's own. */
    private boolean enabled = true;

    /** How long Redis may be silent before it counts as down. Default: the application's own Redis time-out. */
    private Duration timeout;

    /** How many connections may wait in Redis at once, each for one key or lock. */
    private int maxWaiters = 100;

    /** How many queries may run at once while Redis is down, with on-outage=load. */
    private int maxOutageLoads = 4;

    /** Settings for single caches, by the cache's name. */
    private Map<String, CacheSettings> caches = new LinkedHashMap<>();

    /** Gets {@link #enabled}. */
    public boolean isEnabled() {
        return enabled;
    }

    /** Sets {@link #enabled}. */
    public void setEnabled(boolean enabled) {
        this.enabled = enabled;
    }

    /** Gets {@link #timeout}. */
    public Duration getTimeout() {
        return timeout;
    }

    /** Sets {@link #timeout}. */
    public void setTimeout(Duration timeout) {
        this.timeout = timeout;
    }

    /** Gets {@link #maxWaiters}. */
    public int getMaxWaiters() {
        return maxWaiters;
    }

    /** Sets {@link #maxWaiters}. */
    public void setMaxWaiters(int maxWaiters) {
        this.maxWaiters = maxWaiters;
    }

    /** Gets {@link #maxOutageLoads}. */
    public int getMaxOutageLoads() {
        return maxOutageLoads;
    }

    /** Sets {@link #maxOutageLoads}. */
    public void setMaxOutageLoads(int maxOutageLoads) {
        this.maxOutageLoads = maxOutageLoads;
    }

    /** Gets {@link #caches}. */
    public Map<String, CacheSettings> getCaches() {
        return caches;
    }

    /** Sets {@link #caches}. */
    public void setCaches(Map<String, CacheSettings> caches) {
        this.caches = caches;
    }

    <T> T of(List<String> names, Function<CacheSettings, T> setting, T otherwise) {
        return Stream.concat(names.stream().map(caches::get), Stream.of(this))
                .filter(Objects::nonNull)
                .map(setting)
                .filter(Objects::nonNull)
                .findFirst()
                .orElse(otherwise);
    }
}
