package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static cacheguard.testing.Waits.work;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.spring.CacheFallback;
import cacheguard.spring.CacheGate;
import cacheguard.spring.CacheTags;
import cacheguard.spring.TagEvictions;
import cacheguard.testing.RedisServer;
import io.micrometer.core.instrument.MeterRegistry;
import java.io.IOException;
import java.io.InputStream;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.cache.CacheManager;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheManagerProxy;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Primary;
import org.springframework.dao.QueryTimeoutException;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.bind.annotation.RestControllerAdvice;

class SetupTest {
    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;

    private Rows rows(String... properties) {
        return apps.start(properties).getBean(Rows.class);
    }

    /** Every kind of read and write on a few shared keys. Any error fails it. */
    private static void runTogether(Rows one, Rows other) {
        results(startMany(8, number -> {
            Rows rows = number % 2 == 0 ? one : other;
            Random chance = new Random(number);
            for (int turn = 0; turn < 120; turn++) {
                String id = Integer.toString(chance.nextInt(6));
                String row = id.equals("0") ? null : "row " + id;
                switch (chance.nextInt(12)) {
                    case 0, 1 -> rows.evict(id);
                    case 2 -> rows.put(id, row);
                    case 3 -> rows.evictAll();
                    default ->
                        assertThat(Style.values()[chance.nextInt(3)].read(rows, id, () -> {
                                    CacheTags.add("t");
                                    work(1);
                                    return row;
                                }))
                                .isEqualTo(row);
                }
            }
            return null;
        }));
    }

    @Test
    void aRollOutShowsNobodyAnErrorAndKeepsTheCachedValues() {
        String[] settings = {"spring.cache.redis.key-prefix=shop:", "cacheguard.stale=1h", "cacheguard.lag=1s"};
        Function<String, Rows> instance =
                mode -> rows(Stream.concat(Stream.of(mode), Stream.of(settings)).toArray(String[]::new));
        Rows stock = instance.apply("cacheguard.enabled=false");
        Rows guarded = instance.apply("cacheguard.enabled=true");
        Style.SYNC.read(stock, "kept", () -> "v");
        Style.SYNC.read(stock, "none", () -> null);
        assertThat(server.call("KEYS *")).containsOnly("shop:rows::kept", "shop:rows::none");
        assertThat(Stream.of("kept", "none").map(id -> Style.PLAIN.read(guarded, id, Apps.NEVER)))
                .containsExactly("v", null);
        runTogether(stock, guarded);
        assertThat(server.stat("lease")).isPositive();
        server.lease("shop:rows::leased");
        assertThat(Style.PLAIN.read(stock, "leased", () -> "v")).isEqualTo("v");
        assertThat(Style.PLAIN.read(guarded, "leased", Apps.NEVER)).isEqualTo("v");
    }

    @Test
    void turnedOffItChangesNoBeanAndATagClearsTheCaches() {
        ConfigurableApplicationContext off = apps.start("cacheguard.enabled=false");
        assertThat(off.getBean(CacheManager.class)).isExactlyInstanceOf(RedisCacheManager.class);
        assertThat(Style.SYNC.read(off.getBean(Rows.class), "k", () -> server.state("rows::k")))
                .isEqualTo("absent");
        off.getBean(TagEvictions.class).evict("t");
        waitUntil("the cache is cleared", () -> server.text("DBSIZE").equals("0"));
    }

    @Test
    void aWrongSettingStopsTheStart() {
        assertThatThrownBy(() -> apps.start("cacheguard.caches.rows.stale=-1s", "logging.level.root=off"))
                .hasStackTraceContaining("cacheguard.stale must not be negative");
    }

    @Test
    void settingsApplyToAllCachesOrToOne() throws Exception {
        Rows rows = rows(
                "spring.data.redis.database=2",
                "cacheguard.stale=1h",
                "cacheguard.caches.others.stale=0",
                "cacheguard.caches.rows.lag=9m",
                "cacheguard.caches.rows.local-entries=10");
        server.call("SELECT 2");
        rows.twice("k", () -> "v");
        assertThat(server.field("CACHE.INSPECT rows::k", "stale_ms")).isEqualTo(3_600_000L);
        assertThat(server.text("TYPE others::k")).isEqualTo("string");
        // The server's message about the fill can overtake a read, whose value is then not kept.
        waitUntil("reads stay in the process", () -> {
            long before = server.stat("hit");
            IntStream.range(0, 20).forEach(turn -> Style.PLAIN.read(rows, "k", Apps.NEVER));
            return server.stat("hit") == before;
        });
        rows.evict("k");
        assertThat(server.field("CACHE.INSPECT rows::k", "lag_ms")).isNotNull();
        assertThat(rows.plain("k", () -> "new")).isEqualTo("new");
        try (InputStream metadata = ownMetadata()) {
            assertThat(new String(metadata.readAllBytes(), UTF_8))
                    .contains("cacheguard.on-outage", "cacheguard.caches", "What a read does");
        }
    }

    private static InputStream ownMetadata() throws IOException {
        var files = Collections.list(
                CacheTags.class.getClassLoader().getResources("META-INF/spring-configuration-metadata.json"));
        return files.stream()
                .filter(url -> url.toString().contains("cacheguard-spring-boot-starter"))
                .findFirst()
                .orElseThrow()
                .openStream();
    }

    static class OwnManager {
        @Bean
        RedisCacheManager ownCacheManager(RedisConnectionFactory factory) {
            RedisCacheConfiguration text = RedisCacheConfiguration.defaultCacheConfig()
                    .computePrefixWith(name -> name + "/")
                    .entryTtl((key, value) -> Duration.ofHours(value == null ? 9 : 1))
                    .enableTimeToIdle()
                    .disableCachingNullValues()
                    .serializeValuesWith(
                            RedisSerializationContext.SerializationPair.fromSerializer(RedisSerializer.string()));
            return RedisCacheManager.builder(factory)
                    .cacheDefaults(text)
                    .transactionAware()
                    .build();
        }
    }

    @Test
    void anApplicationsOwnManagerKeepsItsFormatAndIsProtectedAcrossARestart() {
        ConfigurableApplicationContext context = apps.with(OwnManager.class);
        Rows rows = context.getBean(Rows.class);
        assertThat(Style.PLAIN.read(rows, "k", () -> server.state("rows/k")))
                .isEqualTo("loading")
                .isEqualTo(server.text("GET rows/k"));
        assertThat(Long.parseLong(server.text("TTL rows/k"))).isBetween(3100L, 3600L);
        context.stop();
        context.start();
        waitUntil(
                "a hit starts the idle time",
                () -> Style.PLAIN.read(rows, "k", Apps.NEVER) != null
                        && Long.parseLong(server.text("TTL rows/k")) > 30_000);
        assertThatThrownBy(() -> Style.PLAIN.read(rows, "none", () -> null))
                .isInstanceOf(IllegalArgumentException.class);
        apps.assertNoLeaseIsLeft();
    }

    @RestController
    static class Web {
        private final Rows rows;

        Web(Rows rows) {
            this.rows = rows;
        }

        @GetMapping("/row")
        String row() throws Exception {
            return rows.plain("k", () -> "v");
        }
    }

    @RestControllerAdvice
    static class CatchAll {
        @ExceptionHandler
        String any(Exception error) {
            return "caught " + error.getClass().getSimpleName();
        }
    }

    @Import({Web.class, CatchAll.class, Requests.class})
    static class Site {
        @Bean
        CacheManager inMemory() {
            return new ConcurrentMapCacheManager("near");
        }

        @Bean
        @Primary
        CacheManager cacheManager(RedisConnectionFactory factory) {
            return RedisCacheManager.create(factory);
        }
    }

    private static HttpResponse<String> fetch(ConfigurableApplicationContext context, String path) {
        return context.getBean(Requests.class).fetch(path);
    }

    @Test
    @ExtendWith(OutputCaptureExtension.class)
    void aWebApplicationAnswers503AndServesItsReportMetricsAndHealth(CapturedOutput output) {
        var context = apps.with(
                Site.class,
                "spring.main.web-application-type=servlet",
                "server.port=0",
                "server.address=127.0.0.1",
                "management.endpoint.health.show-details=always",
                "management.endpoints.web.exposure.include=health,cacheguard",
                "spring.data.redis.timeout=2s",
                "management.health.redis.enabled=false");
        assertThat(output)
                .containsOnlyOnce("What cacheguard protects")
                .contains(
                        "cacheManager [lists, others, rows]: protected",
                        "inMemory [near]: not protected, since it is not in Redis",
                        "stringRedisTemplate: protected");
        assertThat(fetch(context, "/actuator/cacheguard").body())
                .contains("stringRedisTemplate", "\"protected\":true", "it is not in Redis");
        server.call("CACHE.POLICY SET rows:: RATE 0");
        HttpResponse<String> refused = fetch(context, "/row");
        assertThat(refused.statusCode()).isEqualTo(503);
        assertThat(refused.headers().firstValue("Retry-After")).contains("1");
        apps.reset();
        assertThat(List.of(fetch(context, "/row").body(), fetch(context, "/row").body()))
                .containsOnly("v");
        var hits = context.getBean(MeterRegistry.class)
                .get("cache.gets")
                .tags("cache", "rows", "name", "rows", "cache.manager", "cacheManager", "result", "hit");
        assertThat(hits.functionCounter().count()).isOne();
        assertThat(fetch(context, "/actuator/health/cacheguard").body()).contains("UP", "queuedInvalidations");
        server.kill();
        assertThat(fetch(context, "/actuator/health/cacheguard").body()).contains("UNKNOWN", "Redis is down");
        assertThat(fetch(context, "/actuator/health").statusCode()).isEqualTo(200);
        assertThat(fetch(context, "/row").body()).isEqualTo("caught QueryTimeoutException");
    }

    static class GateAndFallback {
        @Bean
        CacheGate ids() {
            return new CacheGate("rows", 100_000, each -> each.accept("real"));
        }

        @Bean
        CacheFallback later() {
            return new CacheFallback("rows", (key, refusal) -> key + " later");
        }
    }

    @Test
    void aGateAndAFallbackAreBeansAndAnOutageCanLoad() {
        var context = apps.with(GateAndFallback.class, "cacheguard.on-outage=load");
        Rows rows = context.getBean(Rows.class);
        waitUntil(
                "the gate is built",
                () -> server.text("CACHE.BF.ISREADY cacheguard:gate:rows::").equals("1"));
        rows.evictAll();
        context.getBean(CacheGate.class).add("new");
        assertThat(Style.PLAIN.read(rows, "new", () -> "v")).isEqualTo("v");
        server.call("CACHE.POLICY SET rows:: RATE 0");
        for (Style style : Style.values()) {
            assertThat(style.read(rows, "made-up", Apps.NEVER)).isNull();
            assertThat(style.read(rows, "real", Apps.NEVER)).isEqualTo("real later");
        }
        server.kill();
        rows.evict("real");
        assertThat(Stream.of(Style.values()).map(style -> style.read(rows, "real", () -> "v")))
                .containsOnly("v");
    }

    @Test
    void clearingACacheOutlastsALagEvenForKeysThatItLacked() {
        Rows rows = rows("cacheguard.lag=1m");
        rows.evict("evicted");
        server.call("CACHE.SETJ rows::untagged v EX 600");
        rows.evictAll();
        for (String id : List.of("evicted", "untagged", "absent")) {
            Style.PLAIN.read(rows, id, () -> "from a replica");
            assertThat((Long) server.field("CACHE.INSPECT rows::" + id, "fresh_ms"))
                    .isBetween(1L, 60_000L);
        }
    }

    @Test
    void withoutABackOffARetryQueriesAgain() throws Exception {
        Rows rows = rows("cacheguard.retry=0");
        assertThatThrownBy(() -> rows.plain("k", () -> {
                    throw new QueryTimeoutException("slow");
                }))
                .isInstanceOf(QueryTimeoutException.class);
        assertThat(rows.plain("k", () -> "second try")).isEqualTo("second try");
    }

    static class WrappedManager {
        @Bean
        RedisCacheManager inner(RedisConnectionFactory factory) {
            return RedisCacheManager.create(factory);
        }

        @Bean
        @Primary
        CacheManager outer(RedisCacheManager inner) {
            return new TransactionAwareCacheManagerProxy(inner);
        }
    }

    @Test
    void aManagerThatWrapsTheCachesLeavesThemProtected() {
        Rows rows = apps.with(WrappedManager.class).getBean(Rows.class);
        assertThat(Style.PLAIN.read(rows, "k", () -> server.state("rows::k"))).isEqualTo("loading");
    }

    @Test
    @ExtendWith(OutputCaptureExtension.class)
    void anApplicationStopsWithoutWarnings(CapturedOutput output) {
        var context = apps.start();
        Style.PLAIN.read(context.getBean(Rows.class), "k", () -> "v");
        context.close();
        assertThat(output).doesNotContain("already closed");
    }
}
