package cacheguard.spring;

import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.UnavailableException;
import cacheguard.internal.cache.CacheOptions;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.GateKeeper;
import cacheguard.spring.internal.cache.Policies;
import cacheguard.spring.internal.redis.Server;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.core.env.Environment;
import org.springframework.util.function.SingletonSupplier;

/** Finds each cache's settings among the application's properties and beans. */
final class Settings implements Policies {
    private static final Duration LOCAL_MAX_AGE = Duration.ofMinutes(1);

    private final BeanFactory beans;
    /** Bound here, since a cache may be used before that bean can be made. */
    private final Supplier<CacheguardProperties> properties;
    /** Until the application has started, since the meters' registry may itself use a cache. */
    private List<Runnable> unbound = new ArrayList<>();

    /** Keeps Micrometer, which may be missing, out of this class. */
    interface MetricsBinder {
        void bind(String managerName, String cacheName, GuardedCache<?> cache);
    }

    Settings(BeanFactory beans, Environment environment) {
        this.beans = beans;
        properties = SingletonSupplier.of(
                () -> Binder.get(environment).bindOrCreate("cacheguard", CacheguardProperties.class));
    }

    Server.Options ofServers() {
        CacheguardProperties all = properties.get();
        return new Server.Options(
                all.getTimeout() == null ? null : Checks.positive("cacheguard.timeout", all.getTimeout()),
                Checks.positive("cacheguard.max-waiters", all.getMaxWaiters()),
                Checks.positive("cacheguard.max-outage-loads", all.getMaxOutageLoads()));
    }

    /** So that a wrong one stops the start, and not a request. */
    void check() {
        ofServers();
        optionsOf(List.of());
        properties.get().getCaches().keySet().forEach(name -> optionsOf(List.of(name)));
    }

    @Override
    public CacheOptions optionsOf(List<String> names) {
        CacheguardProperties all = properties.get();
        CacheOptions options = new CacheOptions();
        options.stale = timeOf(names, "stale", CacheSettings::getStale, options.stale);
        options.refresh = timeOf(names, "refresh", CacheSettings::getRefresh, options.refresh);
        options.invalidation = Invalidation.HARD.withLag(timeOf(names, "lag", CacheSettings::getLag, Duration.ZERO));
        options.maxWait = timeOf(names, "max-wait", CacheSettings::getMaxWait, null);
        options.retry = timeOf(names, "retry", CacheSettings::getRetry, null);
        options.grace = timeOf(names, "transaction-grace", CacheSettings::getTransactionGrace, options.grace);
        options.onOutage = all.of(names, CacheSettings::getOnOutage, options.onOutage);
        options.localEntries = all.of(names, CacheSettings::getLocalEntries, 0);
        if (options.localEntries != 0) {
            Checks.positive("cacheguard.local-entries", options.localEntries);
            options.localMaxAge = Checks.positive(
                    "cacheguard.local-max-age", all.of(names, CacheSettings::getLocalMaxAge, LOCAL_MAX_AGE));
        }
        return options;
    }

    private Duration timeOf(
            List<String> names, String setting, Function<CacheSettings, Duration> getter, Duration otherwise) {
        Duration time = properties.get().of(names, getter, otherwise);
        return time == null ? null : Checks.notNegative("cacheguard." + setting, time);
    }

    @Override
    public BiFunction<Object, UnavailableException, Object> fallbackOf(List<String> names) {
        return beans.getBeanProvider(CacheFallback.class).stream()
                .filter(it -> names.contains(it.cacheName()))
                .map(CacheFallback::value)
                .findFirst()
                .orElse(null);
    }

    @Override
    public GateKeeper startGate(String name, Client client, Supplier<String> prefix) {
        return beans.getBeanProvider(CacheGate.class).stream()
                .filter(it -> it.cacheName().equals(name))
                .findFirst()
                .map(gate -> gate.start(client, prefix.get()))
                .orElse(null);
    }

    @Override
    public void noteInUse(String managerName, String name, GuardedCache<?> guarded) {
        Runnable binding = () -> beans.getBeanProvider(MetricsBinder.class)
                .ifAvailable(binder -> binder.bind(managerName, name, guarded));
        synchronized (this) {
            if (unbound != null) {
                unbound.add(binding);
                return;
            }
        }
        binding.run();
    }

    void bindMetrics() {
        List<Runnable> all;
        synchronized (this) {
            all = Objects.requireNonNullElse(unbound, List.of());
            unbound = null;
        }
        all.forEach(Runnable::run);
    }
}
