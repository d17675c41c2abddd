package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import cacheguard.UnavailableException;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.CacheFallback;
import cacheguard.spring.CacheTags;
import cacheguard.spring.TagEvictions;
import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.cache.Cache;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.LoggingCacheErrorHandler;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.data.redis.cache.CacheStatistics;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.core.StringRedisTemplate;

@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class AnnotationsTest {
    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;
    private final ConfigurableApplicationContext context =
            apps.start("spring.cache.redis.enable-statistics=true", "cacheguard.max-wait=5m");
    private final Rows rows = context.getBean(Rows.class);
    private final Rows other =
            apps.with(Logging.class, "cacheguard.max-wait=5m").getBean(Rows.class);

    static class Logging implements CachingConfigurer {
        @Override
        public CacheErrorHandler errorHandler() {
            return new LoggingCacheErrorHandler();
        }
    }

    @BeforeEach
    void reset() {
        apps.reset();
    }

    @ParameterizedTest
    @EnumSource
    void allInstancesMakeOneQueryAndCacheNullsWithJitter(Style style) {
        AtomicInteger queries = new AtomicInteger();
        CompletableFuture<String> row = new CompletableFuture<>();
        var callers = startMany(
                40,
                number -> style.read(number % 2 == 0 ? rows : other, "k", () -> {
                    queries.incrementAndGet();
                    return row.get();
                }));
        waitUntil("all have asked", () -> server.stat("wait") >= 39);
        row.complete("v");
        assertThat(results(callers)).containsOnly("v");
        assertThat(queries).hasValue(1);
        assertThat(style.read(rows, "none", () -> null)).isNull();
        assertThat(style.read(other, "none", Apps.NEVER)).isNull();
        IntStream.range(0, 10).forEach(id -> style.read(rows, "j" + id, () -> "v"));
        assertThat(IntStream.range(0, 9).mapToObj(id -> Long.parseLong(server.text("TTL rows::j" + id))))
                .anyMatch(ttl -> ttl < 590)
                .allMatch(ttl -> ttl <= 600);
    }

    @ParameterizedTest
    @EnumSource
    void aSlowLoadCannotUndoAnEviction(Style style) {
        for (Runnable eviction :
                List.<Runnable>of(() -> other.evict("k"), () -> other.evictFirst("k"), other::evictAll)) {
            assertThat(style.read(rows, "k", () -> {
                        eviction.run();
                        return "old";
                    }))
                    .isEqualTo("old");
            apps.assertNoLeaseIsLeft();
            assertThat(server.state("rows::k")).isEqualTo("absent");
        }
        style.read(rows, "k", () -> other.put("k", "new") + " was old");
        assertThat(style.read(rows, "k", Apps.NEVER)).isEqualTo("new");
    }

    @ParameterizedTest
    @EnumSource
    void aMethodsExceptionReachesEachCallerAndOnlyTheDatabasesBacksOff(Style style) {
        IOException own = new IOException("not found");
        for (int turn = 0; turn < 3; turn++) {
            assertThatThrownBy(() -> style.read(rows, "k", () -> {
                        throw own;
                    }))
                    .isSameAs(own);
        }
        assertThatThrownBy(() -> style.read(rows, "down", () -> {
                    throw new DataAccessResourceFailureException("down");
                }))
                .isInstanceOf(DataAccessResourceFailureException.class);
        apps.assertNoLeaseIsLeft();
        assertThat(server.state("rows::k")).isNotEqualTo("backoff");
        assertThat(server.stat("aborts")).isEqualTo(4);
    }

    @ParameterizedTest
    @EnumSource
    void noErrorHandlerTurnsARefusalIntoAQuery(Style style) {
        server.call("CACHE.POLICY SET rows:: RATE 0");
        assertThatThrownBy(() -> style.read(other, "k", Apps.NEVER)).isInstanceOf(UnavailableException.class);
    }

    @ParameterizedTest
    @EnumSource
    void aStaleValueIsReloadedByOneCallerAndServedIfTheDatabaseFails(Style style) {
        Stream.of("a", "b").forEach(id -> {
            rows.put(id, "old");
            server.call("CACHE.INVALIDATE rows::" + id + " SOFT 1h");
        });
        assertThat(style.read(
                        rows,
                        "a",
                        () -> Waits.start(() -> style.read(other, "a", Apps.NEVER))
                                .join()
                                .replace("old", "new")))
                .isEqualTo("new");
        assertThat(style.read(rows, "b", () -> {
                    throw new DataAccessResourceFailureException("down");
                }))
                .isEqualTo("old");
    }

    @Test
    void aVetoLetsTheWaitersLoadSideBySideAndAConditionSkipsRedis() throws Exception {
        assertThat(rows.choosy("skipped", () -> "v")).isEqualTo("v");
        assertThat(server.text("DBSIZE")).isEqualTo("0");
        rows.choosy("k", () -> "vetoed");
        apps.assertNoLeaseIsLeft();
        assertThat(List.of(server.stat("aborts"), server.stat("fills"))).containsExactly(1L, 0L);
        assertThat(rows.choosy("k", () -> other.choosy("k", () -> "vetoed"))).isEqualTo("vetoed");
    }

    @Test
    void putsEvictionsAndSeveralCachesKeepTheirMeaning() throws Exception {
        server.call("CACHE.POLICY SET rows:: CONCURRENT 1");
        rows.twice("k", () -> "v");
        rows.move("k", "moved");
        assertThat(rows.twice("k", Apps.NEVER)).isEqualTo("moved");
        apps.assertNoLeaseIsLeft();
        rows.put("a", "v");
        rows.evictAll();
        assertThat(server.call("KEYS *")).containsExactly("others::k");
    }

    @Test
    void nestedCallsShareAPermitAndTwoLayersMayCacheOneKey() throws Exception {
        server.call("CACHE.POLICY SET rows:: CONCURRENT 1");
        assertThat(rows.plain(
                        "a",
                        () -> rows.sync(
                                "b",
                                () -> rows.plain(
                                        "a", () -> rows.mono("c", () -> "v").block()))))
                .isEqualTo("v");
        assertThat(server.text("DBSIZE")).isEqualTo("3");
    }

    @Test
    void aCancelledOrUnusedResultHoldsNoLease() {
        rows.mono("unused", Apps.NEVER);
        Callable<String> endless = new CompletableFuture<String>()::get;
        CompletableFuture<String> future = rows.future("a", endless);
        var subscription = rows.mono("b", endless).subscribe();
        waitUntil("both load", () -> server.stat("loads_in_flight") == 2);
        future.cancel(true);
        subscription.dispose();
        apps.assertNoLeaseIsLeft();
        assertThat(server.stat("lease")).isEqualTo(2);
    }

    @Test
    void aQueryThatOutlastsItsCallersTimeOutIsStillCached() {
        CompletableFuture<String> row = new CompletableFuture<>();
        CountDownLatch started = new CountDownLatch(1);
        CompletableFuture<String> call = rows.future("k", () -> {
            started.countDown();
            return row.get();
        });
        waitUntil("the query has begun", () -> started.getCount() == 0);
        call.completeExceptionally(new TimeoutException());
        row.complete("v");
        assertThat(Style.PLAIN.read(other, "k", Apps.NEVER)).isEqualTo("v");
    }

    @Test
    void aSlowFutureCannotUndoAnEvictionInItsSecondCache() {
        rows.futureTwice("k", () -> {
                    context.getBean(RedisCacheManager.class).getCache("others").evict("k");
                    return "old";
                })
                .join();
        waitUntil("both fills have come", () -> server.stat("fills") == 2);
        assertThat(server.ttl("others::k")).isLessThanOrEqualTo(100);
    }

    @ParameterizedTest
    @EnumSource(names = {"PLAIN", "SYNC", "OPTIONAL"})
    void ofTwoThatLoadSideBySideBothGetTheResultThatStays(Style style) {
        server.call("CACHE.ABORT rows::token " + server.lease("rows::token") + " PASS 1m");
        assertThat(style.read(
                        rows,
                        "token",
                        () -> Waits.start(() -> style.read(other, "token", () -> "first"))
                                        .join() + " lost"))
                .isEqualTo("first");
    }

    @Test
    void aValueThatCannotBeDecodedIsLoadedAgain() {
        for (Style style : List.of(Style.PLAIN, Style.SYNC)) {
            server.call("SET rows::k garbage");
            assertThat(style.read(rows, "k", () -> "v")).isEqualTo("v");
            assertThat(style.read(other, "k", Apps.NEVER)).isEqualTo("v");
        }
    }

    @Test
    void aResultHasTheTagsOfItsCachedParts() throws Exception {
        Callable<String> part = () -> rows.plain("part", () -> {
            CacheTags.add("t");
            return "v";
        });
        rows.plain("loaded it", part);
        rows.twice("found it", part);
        context.getBean(TagEvictions.class).evict("t");
        assertThat(Stream.of("rows::loaded it", "rows::found it", "others::found it")
                        .map(context.getBean(StringRedisTemplate.class)::hasKey))
                .containsOnly(false);
    }

    @Test
    void aResultIsEvictedByItsTag() throws Exception {
        rows.plain("listing", () -> {
            CacheTags.add("product:1", "product:2");
            return "v";
        });
        rows.plain("other", () -> "v");
        context.getBean(TagEvictions.class).evict("product:2");
        assertThat(List.of(server.state("rows::listing"), server.state("rows::other")))
                .containsExactly("absent", "fresh");
    }

    @Test
    void whereLayersCacheOneKeyTheInnerOnesTagsCount() throws Exception {
        rows.plain(
                "k",
                () -> rows.sync(
                        "k",
                        () -> rows.plain("k", () -> {
                            CacheTags.add("t");
                            return "v";
                        })));
        assertThat(server.state("rows::k")).isEqualTo("fresh");
        context.getBean(TagEvictions.class).evict("t");
        assertThat(server.text("CACHE.GET rows::k")).isEqualTo("miss");
    }

    static class WithFallback {
        @Bean
        CacheFallback busy() {
            return new CacheFallback("rows", (key, refusal) -> "busy");
        }
    }

    @Test
    void aResultThatIsMadeFromAFallbackIsNotCached() {
        Rows degrading = apps.with(WithFallback.class).getBean(Rows.class);
        server.call("CACHE.POLICY SET rows::shed RATE 0");
        for (Style inner : Style.values()) {
            assertThat(Style.PLAIN.read(degrading, "page", () -> inner.read(degrading, "shed", Apps.NEVER)))
                    .isEqualTo("busy");
            assertThat(server.text("CACHE.GET rows::page")).isEqualTo("miss");
        }
        server.call("CACHE.POLICY DEL rows::shed");
    }

    @Test
    void usedDirectlyACacheTakesALeaseOnlyWithALoader() {
        Cache cache = context.getBean(RedisCacheManager.class).getCache("rows");
        assertThat(cache.get("k")).isNull();
        assertThat(cache.retrieve("k").join()).isNull();
        assertThat(server.text("DBSIZE")).isEqualTo("0");
        assertThat(cache.get("k", () -> server.state("rows::k"))).isEqualTo("loading");
        assertThat(cache.putIfAbsent("k", "v").get()).isEqualTo("loading");
        assertThat(cache.retrieve("new", () -> CompletableFuture.completedFuture("v"))
                        .join())
                .isEqualTo("v");
        Cache own = apps.start("cacheguard.enabled=false")
                .getBean(RedisCacheManager.class)
                .getCache("rows");
        Throwable stock = catchThrowable(() -> own.put("k", new Object()));
        assertThatThrownBy(() -> cache.put("k", new Object())).hasSameClassAs(stock);
    }

    @Test
    void aFutureFillsEveryOneOfItsCaches() {
        rows.futureTwice("k", () -> "v").join();
        waitUntil("both are filled", () -> server.stat("fills") == 2);
        apps.assertNoLeaseIsLeft();
        assertThat(List.of(server.state("rows::k"), server.state("others::k"))).containsOnly("fresh");
    }

    @Test
    void aCallThatHoldsOneCachesLeaseDoesNotWaitForAnothers() throws Exception {
        String token = server.lease("rows::k");
        assertThat(rows.twiceBackwards("k", () -> "v")).isEqualTo("v");
        server.call("CACHE.ABORT rows::k " + token);
        assertThat(server.state("others::k")).isEqualTo("fresh");
    }

    @Test
    void aCacheIsStillARedisCache() {
        RedisCache cache = (RedisCache) context.getBean(RedisCacheManager.class).getCache("rows");
        cache.clearStatistics();
        cache.put("a1", "v");
        cache.put("b1", "v");
        cache.clear("a*");
        waitUntil("the pattern is cleared", () -> server.state("rows::a1").equals("absent"));
        assertThat(cache.get("a1")).isNull();
        assertThat(cache.get("b1", String.class)).isEqualTo("v");
        cache.evict("b1");
        assertThat(cache.getCacheConfiguration().getKeyPrefixFor("rows")).isEqualTo("rows::");
        CacheStatistics figures = cache.getStatistics();
        assertThat(List.of(figures.getPuts(), figures.getGets(), figures.getHits(), figures.getDeletes()))
                .containsExactly(2L, 2L, 1L, 2L);
    }

    @Test
    void ofManyThatPutIfAbsentOneWinsEvenOverALease() {
        Cache cache = context.getBean(RedisCacheManager.class).getCache("rows");
        for (int turn = 0; turn < 50; turn++) {
            String key = "k" + turn;
            String token = server.lease("rows::" + key);
            CyclicBarrier together = new CyclicBarrier(8);
            List<Boolean> wins = results(startMany(
                    8,
                    number -> Futures.join(Futures.attempt(() -> {
                        together.await();
                        return CompletableFuture.completedFuture(cache.putIfAbsent(key, number) == null);
                    }))));
            server.call("CACHE.ABORT rows::" + key + " " + token);
            assertThat(wins).containsOnlyOnce(true);
        }
    }
}
