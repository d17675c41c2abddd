package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import javax.cache.configuration.MutableConfiguration;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.redisson.api.RedissonClient;
import org.redisson.jcache.JCachingProvider;
import org.redisson.jcache.configuration.RedissonConfiguration;
import org.redisson.spring.cache.RedissonSpringCacheManager;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.jcache.JCacheCacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.env.Environment;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Managers that don't store plain strings, which are protected from beside. */
class RedissonMapsTest {
    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;

    @Import(Clients.RedissonItself.class)
    static class Maps {
        @Bean
        CacheManager cacheManager(RedissonClient redisson, Environment settings) {
            RedissonSpringCacheManager manager = new RedissonSpringCacheManager(redisson);
            manager.setTransactionAware(settings.containsProperty("aware"));
            return manager;
        }
    }

    @Import(Clients.RedissonItself.class)
    static class OnJCache {
        @Bean
        javax.cache.CacheManager standard(RedissonClient redisson) {
            javax.cache.CacheManager manager = new JCachingProvider().getCacheManager();
            manager.createCache("rows", RedissonConfiguration.fromInstance(redisson, new MutableConfiguration<>()));
            return manager;
        }

        @Bean
        CacheManager cacheManager(javax.cache.CacheManager standard) {
            return new JCacheCacheManager(standard);
        }
    }

    static Stream<Arguments> managers() {
        return Stream.of(Side.values())
                .flatMap(side -> Stream.of(
                        Arguments.of(side, Maps.class, "unaware"),
                        Arguments.of(side, Maps.class, "aware"),
                        Arguments.of(side, OnJCache.class, "unaware")));
    }

    @ParameterizedTest
    @MethodSource("managers")
    void aKeyHasOneLoadAndNoEvictionIsUndone(Side side, Class<?> configuration, String property) {
        var context = side.start(apps, configuration, property);
        Rows rows = context.getBean(Rows.class);
        Rows other = side.start(apps, configuration, property).getBean(Rows.class);
        Cache cache = context.getBean(CacheManager.class).getCache("rows");
        AtomicInteger queries = new AtomicInteger();
        assertThat(results(startMany(
                        12,
                        number -> Style.PLAIN.read(number % 2 == 0 ? rows : other, "hot", () -> {
                            queries.incrementAndGet();
                            waitUntil("all have asked", () -> queries.get() + server.stat("wait") >= 12);
                            return "v";
                        }))))
                .containsOnly("v");
        assertThat(queries).hasValue(side == Side.STOCK ? 12 : 1);

        for (Runnable eviction : List.<Runnable>of(() -> other.evict("k"), other::evictAll, () -> cache.evict("k"))) {
            Style.PLAIN.read(rows, "k", () -> {
                CompletableFuture.runAsync(eviction).join();
                return "old";
            });
            assertThat(Style.SYNC.read(rows, "k", () -> "new")).isEqualTo(side == Side.STOCK ? "old" : "new");
            assertThat(Style.PLAIN.read(other, "k", Apps.NEVER)).isNotNull();
            rows.evict("k");
        }

        TransactionTemplate transaction = new TransactionTemplate(context.getBean(PlatformTransactionManager.class));
        transaction.executeWithoutResult(status -> {
            rows.evict("k");
            Waits.start(() -> Style.PLAIN.read(other, "k", () -> "old")).join();
            Style.PLAIN.read(rows, "committed", () -> "v");
        });
        assertThat(Style.PLAIN.read(rows, "committed", Apps.NEVER)).isEqualTo("v");
        boolean isSafe = side == Side.CACHEGUARD || property.equals("aware");
        assertThat(Style.PLAIN.read(rows, "k", () -> "new")).isEqualTo(isSafe ? "new" : "old");
        transaction.executeWithoutResult(status -> {
            Style.PLAIN.read(rows, "undone", () -> "undone");
            status.setRollbackOnly();
        });
        assertThat(Style.PLAIN.read(rows, "undone", () -> "real")).isEqualTo(isSafe ? "real" : "undone");

        for (Runnable eviction : List.<Runnable>of(() -> cache.evict("code"), rows::evictAll)) {
            transaction.executeWithoutResult(status -> {
                eviction.run();
                rows.put("code", "1234");
            });
            assertThat(Style.PLAIN.read(rows, "code", Apps.NEVER)).isEqualTo("1234");
        }
        apps.assertNoLeaseIsLeft();
    }
}
