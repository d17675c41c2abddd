package cacheguard.tests;

import static cacheguard.testing.Waits.waitUntil;
import static cacheguard.tests.Tenants.as;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.spring.CacheGate;
import cacheguard.spring.CacheTags;
import cacheguard.spring.TagEvictions;
import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;
import reactor.core.publisher.Sinks;

/** Applications that customise their cache, on Spring's own and with the starter. */
@ExtendWith(OutputCaptureExtension.class)
class BesideStockTest {
    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;

    private static Stream<Arguments> onBothSides(Class<?>... configurations) {
        return Stream.of(configurations)
                .flatMap(each -> Stream.of(Side.values()).map(side -> Arguments.of(side, each)));
    }

    static Stream<Arguments> tenants() {
        return onBothSides(
                Tenants.InTheCachesName.class,
                Tenants.InThePrefix.class,
                Tenants.InTheKeySerializer.class,
                Tenants.InTheWriter.class,
                Tenants.InTheDecorator.class,
                Tenants.InTheDatabaseNumber.class,
                Tenants.BehindADecoratingManager.class,
                Tenants.InAFinalManager.class);
    }

    static Stream<Arguments> encryption() {
        return onBothSides(Tenants.EncryptingWriter.class, Tenants.EncryptingSerializer.class);
    }

    private static String read(Rows rows, String tenant, String row) {
        return as(tenant, () -> rows.plain("k", () -> row));
    }

    private static void inTransaction(ConfigurableApplicationContext context, Runnable work) {
        new TransactionTemplate(context.getBean(PlatformTransactionManager.class))
                .executeWithoutResult(status -> work.run());
    }

    @ParameterizedTest
    @MethodSource("tenants")
    void eachTenantHasItsOwnRows(Side side, Class<?> configuration, CapturedOutput output) {
        Rows rows = side.start(apps, configuration).getBean(Rows.class);
        boolean isLeftStock = side == Side.CACHEGUARD && configuration == Tenants.InTheDatabaseNumber.class;
        assertThat(output.getAll().contains("not protected")).isEqualTo(isLeftStock);
        assertThat(List.of(read(rows, "a", "a's"), read(rows, "bb", "bb's"), read(rows, "a", "unused")))
                .containsExactly("a's", "bb's", "a's");
        as("bb", () -> rows.evict("k"));
        assertThat(List.of(read(rows, "a", "unused"), read(rows, "bb", "new"))).containsExactly("a's", "new");
        assertThat(server.stat("lease")).isEqualTo(side == Side.STOCK || isLeftStock ? 0 : 3);
    }

    @ParameterizedTest
    @EnumSource
    void aTransactionThatServesSeveralTenantsEvictsForTheOneThatAsked(Side side) {
        var context = side.start(apps, Tenants.InThePrefix.class);
        Rows rows = context.getBean(Rows.class);
        Runnable update = () -> as("b", () -> inTransaction(context, () -> {}));
        for (Runnable eviction : List.<Runnable>of(
                () -> rows.evict("k"),
                rows::evictAll,
                () -> rows.evictFirst("k", update),
                () -> rows.evictAllFirst(update))) {
            for (Runnable write : List.<Runnable>of(
                    () -> as("a", eviction), () -> as("b", () -> inTransaction(context, () -> as("a", eviction))))) {
                apps.reset();
                Stream.of("a", "b").forEach(tenant -> read(rows, tenant, "old"));
                write.run();
                assertThat(server.call("KEYS *")).containsExactly("rows::b:k");
            }
        }
    }

    @ParameterizedTest
    @EnumSource
    void aRowThatWasLoadedWithoutTheCallersTenantIsNotStoredAsItsRow(Side side) {
        Rows rows = side.start(apps, Tenants.InThePrefix.class).getBean(Rows.class);
        Sinks.One<String> row = Sinks.one();
        CompletableFuture<String> loaded =
                as("a", () -> rows.monoOf("k", row.asMono()).toFuture());
        waitUntil("the method runs", () -> row.currentSubscriberCount() == 1);
        row.tryEmitValue("nobody's");
        assertThat(loaded.join()).isEqualTo("nobody's");
        assertThat(read(rows, "a", "a's")).isEqualTo("a's");
    }

    @ParameterizedTest
    @EnumSource
    void aWriteThatEndsOnAnotherThreadHasThatThreadsTenant(Side side) {
        Rows rows = side.start(apps, Tenants.InThePrefix.class).getBean(Rows.class);
        read(rows, "a", "old");
        CompletableFuture<String> update = new CompletableFuture<>();
        CompletableFuture<String> evicted = as("a", () -> rows.evictAfter("k", update));
        as("a", () -> update.complete("done"));
        evicted.join();
        assertThat(server.text("DBSIZE")).isEqualTo("0");
        Sinks.One<String> row = Sinks.one();
        CompletableFuture<String> put =
                as("a", () -> rows.putAfter("k", row.asMono()).toFuture());
        as("a", () -> row.tryEmitValue("new"));
        put.join();
        assertThat(server.call("KEYS *")).containsExactly("rows::a:k");
    }

    @ParameterizedTest
    @MethodSource("encryption")
    void whatTheApplicationEncryptsIsStoredWithItsTenantsSecret(Side side, Class<?> configuration) {
        var context = side.start(apps, configuration, "cacheguard.local-entries=10");
        Rows rows = context.getBean(Rows.class);
        read(rows, "a", "secret");
        inTransaction(
                context,
                () -> as("a", () -> {
                    rows.put("put", "secret");
                    assertThat(rows.plain("loaded", () -> "secret")).isEqualTo("secret");
                    assertThat(rows.plain("loaded", Apps.NEVER)).isEqualTo("secret");
                    return null;
                }));
        String expected = as("a", () -> new String(Tenants.scrambled("secret".getBytes(UTF_8)), UTF_8));
        assertThat(Stream.of("k", "put", "loaded").map(id -> server.text("GET rows::" + id)))
                .containsOnly(expected);
        for (int turn = 0; turn < 20; turn++) {
            assertThat(read(rows, "a", "unused")).isEqualTo("secret");
            assertThat(read(rows, "bb", "unused")).isNotEqualTo("secret");
        }
        as("a", () -> context.getBean(CacheManager.class).getCache("others").put("second", "secret"));
        assertThat(as("a", () -> rows.twice("second", Apps.NEVER))).isEqualTo("secret");
    }

    @ParameterizedTest
    @EnumSource
    void anEvictionByPatternIsTheApplicationsOwn(Side side) {
        Rows rows = side.start(apps, Tenants.WildcardCache.class).getBean(Rows.class);
        Stream.of("user:1", "user:2", "order:1").forEach(id -> rows.put(id, "v"));
        rows.evict("user:*");
        assertThat(server.call("KEYS *")).containsExactly("rows::order:1");
    }

    @ParameterizedTest
    @EnumSource
    void soIsOneThatSparesSomeKeysEvenWhenItIsRepeatedAtACommit(Side side) {
        var context = side.start(apps, Tenants.SparingClear.class);
        Rows rows = context.getBean(Rows.class);
        Stream.of("kept", "row").forEach(id -> rows.put(id, "old"));
        inTransaction(context, () -> {
            rows.evictAll();
            Waits.start(() -> Style.PLAIN.read(rows, "row", () -> "old")).join();
        });
        assertThat(Style.PLAIN.read(rows, "kept", Apps.NEVER)).isEqualTo("old");
        assertThat(Style.PLAIN.read(rows, "row", () -> "new")).isEqualTo(side == Side.STOCK ? "old" : "new");
    }

    static Stream<Arguments> deferring() {
        return onBothSides(Tenants.InTheDecorator.class, Tenants.Deferring.class, Tenants.WithALevelInMemory.class);
    }

    @ParameterizedTest
    @MethodSource("deferring")
    void aTransactionAwareCacheShowsNothingUncommittedAndNoEvictionIsUndone(Side side, Class<?> configuration) {
        var context = side.start(apps, configuration);
        Rows rows = context.getBean(Rows.class);
        TransactionTemplate transaction = new TransactionTemplate(context.getBean(PlatformTransactionManager.class));
        for (boolean commits : List.of(false, true)) {
            transaction.executeWithoutResult(status -> {
                Style.PLAIN.read(rows, "loaded" + commits, () -> "own");
                rows.put("put" + commits, "own");
                if (!commits) {
                    status.setRollbackOnly();
                }
            });
            assertThat(Stream.of("loaded", "put").map(id -> Style.PLAIN.read(rows, id + commits, () -> "queried")))
                    .containsOnly(commits ? "own" : "queried");
        }
        inTransaction(
                context,
                () -> Style.PLAIN.read(rows, "slow", () -> {
                    CompletableFuture.runAsync(() -> rows.evict("slow")).join();
                    return "old";
                }));
        assertThat(server.call("KEYS *slow")).hasSize(side == Side.STOCK ? 1 : 0);
        inTransaction(context, () -> {
            rows.evict("k");
            Waits.start(() -> Style.PLAIN.read(rows, "k", () -> "old")).join();
            assertThat(server.stat("kept_changes") == 1).isEqualTo(side == Side.CACHEGUARD);
        });
        assertThat(Style.PLAIN.read(rows, "k", () -> "new")).isEqualTo("new");
        apps.assertNoLeaseIsLeft();
    }

    static class Tokens {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return new RedisCacheManager(
                    Tenants.writer(factory),
                    Tenants.TEXT
                            .entryTtl((key, token) ->
                                    key.equals("brief") ? Duration.ofMillis(50) : Duration.ofSeconds(1_000))
                            .enableTimeToIdle());
        }
    }

    @ParameterizedTest
    @EnumSource
    void aTokenIsKeptForNoLongerThanItsLifetime(Side side) {
        var context = side.start(apps, Tokens.class);
        Rows rows = context.getBean(Rows.class);
        Cache cache = context.getBean(CacheManager.class).getCache("rows");
        for (int id = 0; id < 20; id++) {
            Style.PLAIN.read(rows, "loaded" + id, () -> "token");
            rows.put("put" + id, "token");
            cache.putIfAbsent("added" + id, "token");
            rows.put("idle" + id, "token");
            Style.PLAIN.read(rows, "idle" + id, Apps.NEVER);
        }
        for (String kind : List.of("loaded", "put", "added", "idle")) {
            // A code or a lock mustn't end early either.
            long least = kind.equals("loaded") ? 850_000 : 950_000;
            assertThat(IntStream.range(0, 20).mapToLong(id -> Long.parseLong(server.text("PTTL rows::" + kind + id))))
                    .allMatch(left -> left > least && left <= 1_000_000);
        }
        for (Runnable write :
                List.<Runnable>of(() -> rows.put("brief", "token"), () -> Style.PLAIN.read(rows, "brief", () -> "t"))) {
            inTransaction(context, () -> {
                write.run();
                long over = System.nanoTime() + Duration.ofMillis(60).toNanos();
                waitUntil("the token has ended", () -> System.nanoTime() - over > 0);
            });
            assertThat(cache.get("brief")).isNull();
        }
    }

    static class Account implements Serializable {
        private static final long serialVersionUID = 1;
        transient String password = "secret";
    }

    /** Since Spring Data 3.4, that is only what the serializer keeps. */
    @Test
    void aLoadWithSyncGivesWhatStockGives() {
        Function<Side, String> password = side -> side.start(apps, Apps.Application.class)
                .getBean(CacheManager.class)
                .getCache("rows")
                .get(side.name(), Account::new)
                .password;
        assertThat(password.apply(Side.CACHEGUARD)).isEqualTo(password.apply(Side.STOCK));
    }

    @Test
    void aCacheThatIsLeftStockRefusesTagsAndLosesNothingToThem() {
        var context = Side.CACHEGUARD.start(apps, Tenants.InTheDatabaseNumber.class);
        Rows rows = context.getBean(Rows.class);
        server.call("SELECT " + Tenants.current().length());
        rows.put("code", "v");
        assertThatThrownBy(() -> rows.plain("k", () -> {
                    CacheTags.add("t");
                    return "v";
                }))
                .hasMessageContaining("stores no tags");
        context.getBean(TagEvictions.class).evict("t");
        assertThat(server.call("KEYS *")).containsExactly("rows::code");
    }

    @Test
    void aTagNeverEmptiesTheDatabase() {
        var context = apps.start(
                "cacheguard.enabled=false", "spring.cache.redis.use-key-prefix=false", "spring.cache.cache-names=rows");
        server.call("SET queue v");
        assertThatThrownBy(() -> context.getBean(TagEvictions.class).evict("t")).hasMessageContaining("no key prefix");
        assertThat(server.text("DBSIZE")).isEqualTo("1");
    }

    @Import(Tenants.InThePrefix.class)
    static class Gated {
        @Bean
        CacheGate ids() {
            return new CacheGate("rows", 100_000, each -> each.accept("real"));
        }

        @Bean
        InitializingBean seeding(CacheGate ids) {
            return () -> ids.add("seeded");
        }
    }

    @Test
    void aGateHidesNoRow() {
        var context = Side.CACHEGUARD.start(apps, Gated.class);
        Rows rows = context.getBean(Rows.class);
        waitUntil(
                "the gate is built",
                () -> server.text("CACHE.BF.ISREADY cacheguard:gate:rows::").equals("1"));
        assertThat(Style.PLAIN.read(rows, "made-up", Apps.NEVER)).isNull();
        assertThat(Style.PLAIN.read(rows, "seeded", () -> "v")).isEqualTo("v");
        assertThat(read(rows, "a", "a's")).isEqualTo("a's");
        server.call("CONFIG SET min-replicas-to-write 1");
        assertThatThrownBy(() -> context.getBean(CacheGate.class).add("new"))
                .isInstanceOf(RedisConnectionFailureException.class);
    }
}
