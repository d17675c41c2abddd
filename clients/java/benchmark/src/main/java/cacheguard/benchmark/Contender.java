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
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.redisson.spring.cache.CacheConfig;
import org.redisson.spring.cache.RedissonSpringCacheManager;
import org.redisson.spring.data.connection.RedissonConnectionFactory;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.autoconfigure.jdbc.DataSourceAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;

/** One way to cache the database's row. */
record Contender(String name, UnaryOperator<String> read, Consumer<String> evict) {
    static final String STOCK = "`RedisCacheManager`";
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

    /** Stock first, then the same with the starter. They are only for hits. */
    static List<List<Contender>> pairs(int port, Database database) {
        return List.of(
                pair(
                        "`@Cacheable` on Jedis",
                        on -> spring(port, database, null, on, "spring.data.redis.client-type=jedis")::read),
                pair(
                        "`@Cacheable` on Redisson",
                        on -> spring(port, database, new RedissonConnectionFactory(redissonClient(port)), on)::read),
                pair("Redisson's manager", on -> spring(port, database, redisson(port), on)::read),
                pair("`RedisTemplate`", on -> spring(port, database, null, on)::readByHand));
    }

    private static List<Contender> pair(String name, Function<String, UnaryOperator<String>> reader) {
        return List.of(
                new Contender(name, reader.apply("cacheguard.enabled=false"), null),
                new Contender(name + ", cacheguard", reader.apply("cacheguard.enabled=true"), null));
    }

    static SpringApplicationBuilder application(int port, String... settings) {
        return new SpringApplicationBuilder(Application.class)
                .properties(settings)
                .properties(
                        "spring.data.redis.host=127.0.0.1",
                        "spring.data.redis.port=" + port,
                        "spring.cache.type=redis",
                        "spring.cache.redis.time-to-live=" + TTL,
                        "spring.main.banner-mode=off",
                        "logging.level.root=off");
    }

    /** {@code own} is a manager or a connection factory. Null leaves both to Spring Boot. */
    private static SpringService spring(int port, Database database, Object own, String... settings) {
        return application(port, settings)
                .properties("spring.autoconfigure.exclude=" + DataSourceAutoConfiguration.class.getName())
                .initializers((GenericApplicationContext context) -> {
                    context.registerBean(
                            SpringService.class,
                            () -> new SpringService(database, context.getBean(StringRedisTemplate.class)));
                    if (own instanceof CacheManager manager) {
                        context.registerBean(CacheManager.class, () -> manager);
                    } else if (own instanceof RedisConnectionFactory factory) {
                        context.registerBean(RedisConnectionFactory.class, () -> factory);
                    }
                })
                .run()
                .getBean(SpringService.class);
    }

    private static RedissonClient redissonClient(int port) {
        Config config = new Config();
        config.useSingleServer().setAddress("redis://127.0.0.1:" + port);
        return Redisson.create(config);
    }

    private static CacheManager redisson(int port) {
        return new RedissonSpringCacheManager(redissonClient(port), Map.of("rows", new CacheConfig(TTL.toMillis(), 0)));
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
