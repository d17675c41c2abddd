package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static cacheguard.testing.Waits.work;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.ValueOperations;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionTemplate;

/**
 * Applications keep codes, locks and lists beside their rows. Each case must come out as it does on Spring's own cache.
 */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class NothingLostTest {
    private static final Duration HOUR = Duration.ofHours(1);

    @AutoClose
    private final Apps apps = new Apps();

    private final Map<List<Object>, ConfigurableApplicationContext> instances = new HashMap<>();
    private ConfigurableApplicationContext context;
    private StringRedisTemplate redis;
    private ValueOperations<String, String> values;
    private Rows rows;
    private Cache cache;

    @Import(Requests.class)
    static class Usual {}

    static class Aware {
        @Bean
        CacheManager cacheManager(RedisConnectionFactory factory) {
            return RedisCacheManager.builder(factory).transactionAware().build();
        }
    }

    static class Locking {
        @Bean
        CacheManager cacheManager(RedisConnectionFactory factory) {
            return RedisCacheManager.builder(RedisCacheWriter.lockingRedisCacheWriter(factory))
                    .build();
        }
    }

    /** It clears by beginning a new generation of keys. Its classes can't be extended by the usual means. */
    static class Generations {
        @Bean
        CacheManager cacheManager(RedisConnectionFactory factory, StringRedisTemplate redis) {
            return new Manager(RedisCacheWriter.nonLockingRedisCacheWriter(factory), redis);
        }

        private static class Manager extends RedisCacheManager {
            private final StringRedisTemplate redis;

            private Manager(RedisCacheWriter writer, StringRedisTemplate redis) {
                super(writer, RedisCacheConfiguration.defaultCacheConfig());
                this.redis = redis;
            }

            @Override
            protected RedisCache createRedisCache(String name, RedisCacheConfiguration format) {
                return new RedisCache(name, getCacheWriter(), format) {
                    @Override
                    protected String createCacheKey(Object key) {
                        return redis.opsForValue().get("generation") + ":" + super.createCacheKey(key);
                    }

                    @Override
                    public void clear() {
                        redis.opsForValue().set("generation", UUID.randomUUID().toString());
                    }
                };
            }
        }
    }

    /** Neither its keys' prefix nor its caches' names are known at start. */
    static class OfTenants {
        @Bean
        CacheManager cacheManager(RedisConnectionFactory factory) {
            RedisCacheConfiguration format = RedisCacheConfiguration.defaultCacheConfig()
                    .computePrefixWith(name -> {
                        throw new IllegalStateException("no tenant");
                    });
            return new RedisCacheManager(RedisCacheWriter.nonLockingRedisCacheWriter(factory), format) {
                @Override
                public Collection<String> getCacheNames() {
                    throw new IllegalStateException("no tenant");
                }
            };
        }

        @Bean
        @Lazy(false)
        Optional<Cache> early(CacheManager manager) {
            return Optional.ofNullable(manager.getCache("rows"));
        }
    }

    private void begin(Side side, Class<?> configuration) {
        context = instances.computeIfAbsent(
                List.of(side, configuration),
                it -> side.start(
                        apps, configuration, configuration == Usual.class ? Requests.SETTINGS : new String[0]));
        redis = context.getBean(StringRedisTemplate.class);
        values = redis.opsForValue();
        rows = context.getBean(Rows.class);
        cache = context.getBean(CacheManager.class).getCache("rows");
        apps.reset();
    }

    @AfterEach
    void noChangeIsLeftOpen() {
        assertThat(apps.server.stat("kept_changes")).isZero();
    }

    private TransactionTemplate transaction() {
        return new TransactionTemplate(context.getBean(PlatformTransactionManager.class));
    }

    private void commit(Runnable work) {
        transaction().executeWithoutResult(status -> work.run());
    }

    private void rollBack(Runnable work) {
        transaction().executeWithoutResult(status -> {
            work.run();
            status.setRollbackOnly();
        });
    }

    private void inRequest(Runnable work) {
        context.getBean(Requests.class).run(work);
    }

    /** Null is none. Spring Data 4 doesn't wait for its writes. */
    private void assertLasts(String value) {
        waitUntil("the cache has " + value, () -> Objects.equals(cache.get("k", String.class), value));
        assertThat(apps.server.ttl("rows::k") > 30_000 || apps.server.ttl("rows::k") == -1)
                .isEqualTo(value != null);
    }

    private void store(String value) {
        apps.reset();
        cache.put("k", value);
        assertLasts(value);
    }

    @ParameterizedTest
    @EnumSource
    void aLockThatAScriptTakesAndATransactionDeletesHasOneHolder(Side side) {
        begin(side, Usual.class);
        RedisScript<Long> take = RedisScript.of("return redis.call('setnx', KEYS[1], 'held')", Long.class);
        AtomicInteger holders = new AtomicInteger();
        assertThat(results(startMany(
                        4,
                        number -> IntStream.range(0, 50)
                                .allMatch(turn -> transaction().execute(status -> {
                                    while (redis.execute(take, List.of("lock:1")) == 0) {
                                        Thread.onSpinWait();
                                    }
                                    boolean isAlone =
                                            holders.incrementAndGet() == 1 && "held".equals(values.get("lock:1"));
                                    holders.decrementAndGet();
                                    return redis.delete("lock:1") && isAlone;
                                })))))
                .containsOnly(true);
    }

    @ParameterizedTest
    @EnumSource
    void aKeyThatATransactionHasDeletedIsMissingToEveryCommand(Side side) {
        begin(side, Usual.class);
        values.multiSet(Map.of("shop:homePageBannerList", "v", "old", "v", "new", "v"));
        redis.opsForList().rightPush("shop:recommendedProducts", "old");
        redis.opsForHyperLogLog().add("visitors", "old");
        inRequest(() -> commit(() -> {
            assertThat(redis.delete(redis.keys("[sov]*"))).isEqualTo(4);
            assertThat(redis.keys("*")).containsOnly("new");
            assertThat(redis.opsForList().rightPush("shop:recommendedProducts", "new"))
                    .isOne();
            assertThat(redis.opsForHyperLogLog().add("visitors", "new")).isOne();
            assertThat(redis.renameIfAbsent("new", "old")).isTrue();
        }));
        assertThat(redis.keys("*")).containsOnly("shop:recommendedProducts", "visitors", "old");
    }

    @ParameterizedTest
    @EnumSource
    void soIsOneThatWasFoundMissing(Side side) {
        begin(side, Usual.class);
        inRequest(() -> {
            assertThat(redis.hasKey("app:systemConfiguration")).isFalse();
            values.set("app:systemConfiguration", "v");
        });
        inRequest(() -> {
            assertThat(redis.hasKey("app:onlineUserSessions")).isFalse();
            assertThat(redis.opsForSet().add("app:onlineUserSessions", "user")).isOne();
        });
    }

    @ParameterizedTest
    @EnumSource
    void aMethodThatCommitsAndGoesOnStillHasItsValueAndKeepsItIfItThrows(Side side) {
        begin(side, Usual.class);
        Callable<String> wrongCode = () -> {
            commit(() -> {});
            throw new IllegalArgumentException("it is " + cache.get("k", String.class));
        };
        store("code");
        assertThatThrownBy(() -> rows.evictAfter("k", wrongCode)).hasMessage("it is code");
        assertThatThrownBy(() -> rows.evictAllAfter(wrongCode)).hasMessage("it is code");
        assertThatThrownBy(() -> rows.putAfter("k", wrongCode)).hasMessage("it is code");
        assertLasts("code");
    }

    @ParameterizedTest
    @EnumSource
    void aPutStaysThoughItsMethodWritesTheSameKey(Side side) throws Exception {
        begin(side, Usual.class);
        for (Runnable inner : List.<Runnable>of(() -> rows.put("k", "inner"), () -> rows.evict("k"))) {
            for (int before = 0; before < 2; before++) {
                int earlierCommits = before;
                store("old");
                rows.putAfter("k", () -> {
                    IntStream.range(0, earlierCommits).forEach(turn -> commit(() -> {}));
                    commit(inner);
                    return "outer";
                });
                assertLasts("outer");
            }
        }
    }

    @ParameterizedTest
    @EnumSource
    void whatFollowsAnEvictionInItsTransactionStays(Side side) {
        begin(side, Usual.class);
        List<Runnable> writes = List.of(() -> cache.put("k", "code"), () -> rows.put("k", "code"));
        List<Runnable> evictions = List.of(() -> rows.evictFirst("k"), () -> redis.delete("rows::k"), () -> {
            rows.put("k", "first");
            rows.evictAllFirst(() -> {});
        });
        for (Runnable eviction : evictions) {
            for (Runnable write : writes) {
                store("old");
                inRequest(() -> commit(() -> {
                    eviction.run();
                    write.run();
                }));
                assertLasts("code");
            }
        }
        store("old");
        commit(() -> {
            rows.evict("k");
            waitUntil("it is evicted", () -> cache.get("k") == null);
            Style.PLAIN.read(rows, "k", () -> "token");
        });
        assertLasts("token");
    }

    @ParameterizedTest
    @EnumSource
    void aSetStaysAfterItsRequestsOwnDeleteOfAnyKind(Side side) {
        begin(side, Usual.class);
        List<Runnable> deletes = List.of(
                () -> rows.evictFirst("k"),
                cache::invalidate,
                () -> redis.execute(
                        RedisScript.of("return redis.call('del', KEYS[1])", Long.class), List.of("rows::k")),
                () -> redis.executePipelined(
                        (RedisCallback<Object>) it -> it.keyCommands().del("rows::k".getBytes(UTF_8))));
        for (Runnable delete : deletes) {
            apps.reset();
            inRequest(() -> {
                assertThat(cache.get("k")).isNull();
                delete.run();
                cache.put("k", "code");
            });
            assertLasts("code");
        }
    }

    @ParameterizedTest
    @EnumSource
    void aTransactionCanTouchWhatItHasCached(Side side) {
        begin(side, Usual.class);
        for (Runnable caching :
                List.<Runnable>of(() -> rows.put("k", "code"), () -> Style.PLAIN.read(rows, "k", () -> "code"))) {
            Consumer<Runnable> cachedAnd = touch -> {
                caching.run();
                waitUntil(
                        "it is seen", () -> values.multiGet(List.of("rows::k")).get(0) != null);
                touch.run();
            };
            apps.reset();
            commit(() -> cachedAnd.accept(
                    () -> assertThat(redis.expire("rows::k", HOUR)).isTrue()));
            assertThat(apps.server.ttl("rows::k")).isGreaterThan(3_000_000);
            apps.reset();
            commit(() -> cachedAnd.accept(
                    () -> assertThat(cache.putIfAbsent("k", "another").get()).isEqualTo("code")));
            assertLasts("code");
            apps.reset();
            commit(() -> cachedAnd.accept(
                    () -> assertThat(values.getAndDelete("rows::k")).isNotNull()));
            assertLasts(null);
            apps.reset();
            rollBack(() -> cachedAnd.accept(() -> redis.expire("rows::k", HOUR)));
            assertLasts(side == Side.STOCK ? "code" : null);
        }
    }

    @ParameterizedTest
    @EnumSource
    void aPutOutlastsALaterSavepointsRollback(Side side) {
        begin(side, Usual.class);
        TransactionTemplate nested = transaction();
        nested.setPropagationBehavior(TransactionDefinition.PROPAGATION_NESTED);
        commit(() -> {
            rows.put("k", "code");
            nested.executeWithoutResult(status -> status.setRollbackOnly());
        });
        assertLasts("code");
    }

    @ParameterizedTest
    @EnumSource
    void aTransactionAwareCacheLosesNothingByARollback(Side side) {
        begin(side, Aware.class);
        store("code");
        for (Runnable write : List.<Runnable>of(
                () -> rows.evict("k"),
                () -> rows.put("k", "undone"),
                rows::evictAll,
                () -> cache.evict("k"),
                cache::clear)) {
            rollBack(write);
            assertLasts("code");
        }
    }

    @ParameterizedTest
    @EnumSource
    void andKeepsTheOrderOfItsWrites(Side side) {
        begin(side, Aware.class);
        List<Runnable> evictions = List.of(() -> rows.evict("k"), () -> cache.evict("k"), rows::evictAll, cache::clear);
        List<Runnable> puts = List.of(() -> rows.put("k", "new"), () -> cache.put("k", "new"));
        // Spring Data 4 sends a clear's deletes after the writes that follow it.
        for (Runnable eviction : side == Side.STOCK ? evictions.subList(0, 2) : evictions) {
            for (Runnable put : puts) {
                store("old");
                commit(() -> List.of(eviction, put).forEach(Runnable::run));
                assertLasts("new");
                commit(() -> List.of(put, eviction).forEach(Runnable::run));
                assertLasts(null);
            }
        }
        commit(() -> {
            cache.put("k", "code");
            CompletableFuture.runAsync(() -> rows.evictFirst("k")).join();
        });
        assertLasts("code");
    }

    @ParameterizedTest
    @EnumSource
    void itsEvictionComesLast(Side side) {
        begin(side, Aware.class);
        Runnable addsAgain = () -> {
            cache.evictIfPresent("k");
            cache.putIfAbsent("k", "old");
        };
        for (Runnable caching : List.of(() -> Style.PLAIN.read(rows, "k", () -> "old"), addsAgain)) {
            store("old");
            commit(() -> {
                rows.evict("k");
                caching.run();
            });
            assertLasts(null);
        }
    }

    @ParameterizedTest
    @EnumSource
    void itsPutAfterAMissCannotUndoAnEviction(Side side) {
        begin(side, Aware.class);
        for (boolean isEvicted : List.of(true, false)) {
            commit(() -> {
                waitUntil("it is missing", () -> side == Side.STOCK || cache.get("k") == null);
                if (isEvicted) {
                    CompletableFuture.runAsync(() -> rows.evictFirst("k")).join();
                }
                cache.put("k", "row");
            });
            assertLasts(isEvicted && side == Side.CACHEGUARD ? null : "row");
        }
    }

    @ParameterizedTest
    @EnumSource
    void aTransactionThatDeletesOnlyWhatItFindsLeavesNoRowOfItsOwn(Side side) {
        begin(side, Usual.class);
        commit(() -> {
            List<String> ids = List.of("j", "k");
            ids.forEach(id -> Style.PLAIN.read(rows, id, () -> "old"));
            waitUntil("it is seen", () -> redis.hasKey("rows::k"));
            ids.stream().map(id -> "rows::" + id).filter(redis::hasKey).forEach(redis::delete);
        });
        assertLasts(null);
    }

    @ParameterizedTest
    @EnumSource
    void whatIsWrittenByHandAfterAnEvictionOutlastsItsTransaction(Side side) {
        begin(side, Usual.class);
        TransactionTemplate inner = transaction();
        inner.setPropagationBehavior(TransactionDefinition.PROPAGATION_REQUIRES_NEW);
        List<Runnable> writes = List.of(
                () -> cache.put("k", "code"),
                () -> inner.executeWithoutResult(status -> cache.put("k", "code")),
                () -> cache.putIfAbsent("k", cache.get("k") == null ? "code" : "found"));
        for (Runnable write : writes) {
            for (Consumer<Runnable> end : List.<Consumer<Runnable>>of(this::commit, this::rollBack)) {
                store("old");
                end.accept(() -> rows.evictFirst("k", write));
                assertLasts("code");
            }
        }
    }

    @ParameterizedTest
    @EnumSource
    void anEvictionThatIsRepeatedCannotOvertakeItsMethodsOwnWrite(Side side) {
        begin(side, Usual.class);
        // The two go on different connections, so it takes many turns to meet the wrong order.
        for (int turn = 0; turn < 300; turn++) {
            String id = "turn" + turn;
            rows.evictFirst(id, () -> commit(() -> values.set("rows::" + id, "code")));
            assertThat(values.get("rows::" + id)).isEqualTo("code");
        }
    }

    @ParameterizedTest
    @EnumSource
    void aCachesOwnKeyIsNoRow(Side side) {
        begin(side, Generations.class);
        cache.put("k", "first");
        Style.PLAIN.read(rows, "cold", () -> {
            assertThat(apps.server.state("generation")).isEqualTo("absent");
            return "v";
        });
        rows.evictAll();
        rollBack(rows::evictAll);
        assertThat(Style.PLAIN.read(rows, "k", () -> "current")).isEqualTo("current");
    }

    @ParameterizedTest
    @EnumSource
    void aCacheThatNeedsATenantStarts(Side side) {
        assertThat(side.start(apps, OfTenants.class, "spring.main.lazy-initialization=true")
                        .isRunning())
                .isTrue();
    }

    @ParameterizedTest
    @EnumSource
    void aLockingCacheRunsASynchronizedMethodOnce(Side side) {
        begin(side, Locking.class);
        TransactionTemplate reading = transaction();
        reading.setReadOnly(true);
        AtomicInteger runs = new AtomicInteger();
        assertThat(results(startMany(
                        4,
                        number -> reading.execute(status -> Style.SYNC.read(rows, "k", () -> {
                            work(400);
                            return "token " + runs.incrementAndGet();
                        })))))
                .containsOnly("token 1");
        assertThat(runs).hasValue(1);
    }

    @ParameterizedTest
    @EnumSource
    void aLookIntoACachedMethodsCacheMakesNobodyWait(Side side) {
        begin(side, Usual.class);
        Style.PLAIN.read(rows, "0", () -> "v");
        inRequest(() -> {
            assertThat(cache.get("1")).isNull();
            cache.put("1", "v");
        });
        inRequest(() -> {
            assertThat(cache.get("2")).isNull();
            assertThat(apps.server.state("rows::2")).isEqualTo("absent");
        });
    }
}
