package cacheguard.benchmark;

import com.alicp.jetcache.Cache;
import com.alicp.jetcache.redis.lettuce.RedisLettuceCacheBuilder;
import com.alicp.jetcache.support.JavaValueDecoder;
import com.alicp.jetcache.support.JavaValueEncoder;
import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import org.redisson.Redisson;
import org.redisson.config.Config;
import org.redisson.spring.cache.CacheConfig;
import org.redisson.spring.cache.RedissonSpringCacheManager;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.support.GenericApplicationContext;

/** One way to cache the database's row. */
record Contender(String name, UnaryOperator<String> read, Consumer<String> evict) {
    static final String STOCK = "`RedisCacheManager`";
    static final String MUTABLE = ", a mutable list";
    private static final Duration TTL = Duration.ofHours(1);

    @Configuration(proxyBeanMethods = false)
    @EnableAutoConfiguration
    @EnableCaching
    static class Application {}

    /** The peers have whatever protection they offer turned on. */
    static List<Contender> all(int port, Database database) {
        SpringService stock = spring(port, database, null, "cacheguard.enabled=false");
        SpringService redisson = spring(port, database, redisson(port), "cacheguard.enabled=false");
        SpringService guarded = spring(port, database, null, "cacheguard.enabled=true");
        SpringService local = spring(port, database, null, "cacheguard.local-entries=10000");
        return List.of(
                new Contender(STOCK, stock::read, stock::evict),
                new Contender(STOCK + ", `sync`", stock::readWithSync, stock::evict),
                new Contender("Redisson, `sync`", redisson::readWithSync, redisson::evict),
                jetCache(port, database),
                new Contender("cacheguard", guarded::read, guarded::evict),
                new Contender("cacheguard, local level", local::read, local::evict));
    }

    /** What Spring's proxy costs by itself. No other process shares it, so it is only for hits. */
    static Contender inMemory(int port, Database database) {
        SpringService map = spring(port, database, new ConcurrentMapCacheManager(), "cacheguard.enabled=false");
        return new Contender("`ConcurrentMapCacheManager`, local only", map::read, null);
    }

    /** A local level decodes such a value for each caller, so that none can alter another's. */
    static List<Contender> withMutableValues(int port, Database database) {
        SpringService stock = spring(port, database, null, "cacheguard.enabled=false");
        SpringService local = spring(port, database, null, "cacheguard.local-entries=10000");
        return List.of(
                new Contender(STOCK + MUTABLE, key -> stock.readList(key).get(0), null),
                new Contender(
                        "cacheguard, local level" + MUTABLE,
                        key -> local.readList(key).get(0),
                        null));
    }

    /** A null {@code manager} leaves the choice to Spring Boot. */
    private static SpringService spring(int port, Database database, CacheManager manager, String setting) {
        return new SpringApplicationBuilder(Application.class)
                .properties(
                        setting,
                        "spring.data.redis.host=127.0.0.1",
                        "spring.data.redis.port=" + port,
                        "spring.cache.type=redis",
                        "spring.cache.redis.time-to-live=" + TTL,
                        "spring.main.banner-mode=off",
                        "logging.level.root=off")
                .initializers((GenericApplicationContext context) -> {
                    context.registerBean(SpringService.class, () -> new SpringService(database));
                    if (manager != null) {
                        context.registerBean(CacheManager.class, () -> manager);
                    }
                })
                .run()
                .getBean(SpringService.class);
    }

    private static CacheManager redisson(int port) {
        Config config = new Config();
        config.useSingleServer().setAddress("redis://127.0.0.1:" + port);
        return new RedissonSpringCacheManager(
                Redisson.create(config), Map.of("rows", new CacheConfig(TTL.toMillis(), 0)));
    }

    /** Through its own API, which spares it the cost of a proxy. */
    private static Contender jetCache(int port, Database database) {
        Cache<String, String> cache = RedisLettuceCacheBuilder.createRedisLettuceCacheBuilder()
                .redisClient(RedisClient.create("redis://127.0.0.1:" + port))
                .keyPrefix("jetcache:")
                .valueEncoder(JavaValueEncoder.INSTANCE)
                .valueDecoder(JavaValueDecoder.INSTANCE)
                .expireAfterWrite(TTL.toSeconds(), TimeUnit.SECONDS)
                .cachePenetrateProtect(true)
                .buildCache();
        return new Contender(
                "JetCache, penetration protection",
                key -> cache.computeIfAbsent(key, it -> database.query()),
                cache::remove);
    }

    /** No two contenders share a key. */
    String key(String name) {
        return Integer.toHexString(this.name.hashCode()) + ":" + name;
    }
}
