package cacheguard.spring;

import cacheguard.Delivery;
import cacheguard.Invalidation;
import cacheguard.OnOutage;
import cacheguard.internal.cache.Timing;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.client.Invalidator;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.cache.Protections;
import cacheguard.spring.internal.proxy.Reflection;
import cacheguard.spring.internal.redis.Server;
import cacheguard.spring.internal.work.ReactiveTransactions;
import cacheguard.spring.internal.work.ThreadTransactions;
import cacheguard.spring.internal.work.Transaction;
import cacheguard.spring.internal.work.Waits;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import reactor.core.publisher.Mono;

/** The bean that evicts every cached result that has a tag, in all caches. */
public final class TagEvictions {
    private final Supplier<Stream<CacheManager>> managers;
    /** Null if cacheguard is turned off. */
    private final Protections protections;

    private final CacheguardProperties properties;

    TagEvictions(Supplier<Stream<CacheManager>> managers, Protections protections, CacheguardProperties properties) {
        this.managers = managers;
        this.protections = protections;
        this.properties = properties;
    }

    /**
     * Within a transaction, it is repeated at the commit. With cacheguard turned off, or on a server without the
     * module, a Redis cache stores no tags, and is cleared instead.
     *
     * @throws IllegalStateException if such a cache has no key prefix, so that clearing it would empty the database
     */
    public void evict(String... tags) {
        Transaction transaction = ThreadTransactions.current();
        List<Cache> untagged = untaggedCaches();
        untagged.forEach(Cache::invalidate);
        Optional.ofNullable(transaction).ifPresent(it -> it.atEnd(commits -> untagged.forEach(Cache::invalidate)));
        Futures.join(invalidate(tags, ThreadTransactions.unitOf(transaction)));
    }

    /** As {@link #evict}, once it is subscribed to, without blocking, and with the subscriber's transaction. */
    public Mono<Void> evictReactive(String... tags) {
        return Mono.deferContextual(context -> {
            Transaction transaction = ReactiveTransactions.in(context);
            List<Cache> untagged = untaggedCaches();
            return Mono.fromFuture(
                    Waits.offItsThread(CompletableFuture.runAsync(
                                    () -> untagged.forEach(Cache::invalidate), Waits.WORKERS)
                            .thenCompose(cleared -> invalidate(tags, transaction == null ? null : transaction.unit))),
                    true);
        });
    }

    /** With the longest lag of any cache, since a tag can be in all of them. */
    private CompletableFuture<Void> invalidate(String[] tags, Unit unit) {
        Invalidation options =
                Invalidation.HARD.withLag(Stream.concat(Stream.of(properties), properties.getCaches().values().stream())
                        .map(CacheSettings::getLag)
                        .filter(Objects::nonNull)
                        .max(Comparator.naturalOrder())
                        .orElse(Duration.ZERO));
        List<CompletableFuture<Delivery>> sent = new ArrayList<>();
        for (Server server : protections == null ? List.<Server>of() : protections.serversOfCaches()) {
            for (String tag : tags) {
                sent.add(server.client().invalidator.tag(tag, options));
                Optional.ofNullable(unit)
                        .ifPresent(it -> it.repeatAtEnd(
                                "",
                                Timing.NOW,
                                spared -> server.client().invalidator.tag(tag, options)));
            }
        }
        return Invalidator.slowest(sent).thenAccept(delivery -> {
            if (delivery == Delivery.QUEUED && properties.getOnOutage() != OnOutage.LOAD) {
                throw Outages.error("Redis is down or takes no writes, so a tag is not evicted yet", null);
            }
        });
    }

    private List<Cache> untaggedCaches() {
        return managers.get()
                .filter(manager -> Reflection.isA(manager, "org.springframework.data.redis.cache.RedisCacheManager"))
                .filter(manager -> protections == null || protections.lacksModule(manager))
                .flatMap(manager -> ((RedisCacheManager) manager)
                        .getCacheConfigurations().entrySet().stream().map(each -> {
                            RedisCacheConfiguration format = each.getValue();
                            if (format != null
                                    && (!format.usePrefix()
                                            || format.getKeyPrefixFor(each.getKey())
                                                    .isEmpty())) {
                                throw new IllegalStateException(
                                        "The cache " + each.getKey()
                                                + " stores no tags, and has no key prefix by which it could be cleared. Evict its keys instead");
                            }
                            return manager.getCache(each.getKey());
                        }))
                .toList();
    }
}
