package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.internal.transport.Futures;
import cacheguard.testing.DatabaseServer;
import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.dao.CannotAcquireLockException;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Transactions and a pool of ten, on a real database. Where stock Spring has the fault, that is asserted too. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class DatabaseCases {
    private static final Runnable NOTHING = () -> {};

    @AutoClose
    private final Apps apps = new Apps();

    @AutoClose
    private final DatabaseServer database;

    private final RedisServer server = apps.server;
    private final Map<Side, ConfigurableApplicationContext> instances = new EnumMap<>(Side.class);
    private Shop.Catalog catalog;
    private Requests requests;
    private JdbcTemplate jdbc;
    private TransactionTemplate transaction;
    private CacheManager caches;

    DatabaseCases(DatabaseServer.Kind kind) throws IOException {
        database = new DatabaseServer(kind);
        for (Side side : Side.values()) {
            instances.put(
                    side,
                    apps.with(
                            Shop.class,
                            Apps.join(
                                    Requests.SETTINGS,
                                    "spring.autoconfigure.exclude=" + side.excluded,
                                    "spring.jpa.open-in-view=true",
                                    "spring.jpa.hibernate.ddl-auto=none",
                                    "spring.datasource.url=" + database.url,
                                    "spring.datasource.hikari.maximum-pool-size=10",
                                    "spring.datasource.hikari.connection-timeout=20000",
                                    "spring.datasource.hikari.transaction-isolation=TRANSACTION_READ_COMMITTED")));
        }
    }

    static Stream<Arguments> everyWay() {
        return Stream.of(Side.values())
                .flatMap(side -> Stream.of(Shop.Access.values()).map(access -> Arguments.of(side, access)));
    }

    private void begin(Side side, Shop.Access access) {
        ConfigurableApplicationContext context = instances.get(side);
        catalog = context.getBean(Shop.Catalog.class);
        requests = context.getBean(Requests.class);
        jdbc = context.getBean(JdbcTemplate.class);
        caches = context.getBean(CacheManager.class);
        transaction = new TransactionTemplate(context.getBean(PlatformTransactionManager.class));
        jdbc.execute("create table if not exists item (id int primary key, name varchar(20))");
        jdbc.execute("delete from item");
        jdbc.execute("insert into item values (1, 'old'), (2, 'old')");
        catalog.use(access);
        apps.reset();
    }

    private String read(int id) {
        return requests.call(() -> catalog.name(id, NOTHING));
    }

    private String cached(String cache) {
        return Optional.ofNullable(caches.getCache(cache).get(1))
                .map(it -> it.get().toString())
                .orElse("nothing");
    }

    /** Stock Spring Data 4 writes in the background. */
    private void awaitCached(String row) {
        waitUntil("the cache has " + row, () -> cached("items").equals(row));
    }

    /** The step runs between the database's commit and whatever the caches do then. */
    private static Runnable justAfterTheCommit(Runnable step) {
        return () -> TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
            @Override
            public void afterCommit() {
                step.run();
            }
        });
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void waitersThatHoldEveryConnectionFailNobody(Side side, Shop.Access access) {
        begin(side, access);
        CountDownLatch holding = new CountDownLatch(10);
        CountDownLatch loading = new CountDownLatch(1);
        Runnable onceThePoolIsEmpty = () -> {
            loading.countDown();
            waitUntil("the pool is empty", () -> holding.getCount() == 0);
        };
        var outside = startMany(8, number -> requests.call(() -> catalog.name(1, onceThePoolIsEmpty)));
        waitUntil("one without a connection loads", () -> loading.getCount() == 0);
        var inside = startMany(
                16,
                number -> requests.call(() -> transaction.execute(status -> {
                    catalog.select(2);
                    holding.countDown();
                    waitUntil("the pool is empty", () -> holding.getCount() == 0);
                    return catalog.name(1, NOTHING);
                })));
        assertThat(results(outside)).containsOnly("old");
        assertThat(results(inside)).containsOnly("old");
        assertThat(server.stat("lease") > 0).isEqualTo(side == Side.CACHEGUARD);
        apps.assertNoLeaseIsLeft();
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aWaiterThatHoldsTheLoadersRowLockGoesOn(Side side, Shop.Access access) {
        begin(side, access);
        CompletableFuture<String> loader = requests.call(() -> transaction.execute(status -> {
            catalog.update(1, "new");
            var blocked = Waits.start(() ->
                    requests.call(() -> transaction.execute(its -> catalog.name(1, () -> catalog.update(1, "new")))));
            waitUntil("the loader has begun", () -> catalog.queries() == 1);
            assertThat(catalog.name(1, NOTHING)).isEqualTo("new");
            return blocked;
        }));
        assertThat(loader.join()).isEqualTo("new");
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aRowFromAnOldSnapshotOrSessionDoesNotStay(Side side, Shop.Access access) {
        begin(side, access);
        Callable<String> lateReader = () -> {
            catalog.select(1);
            long deletes = server.calls("unlink") + server.calls("del");
            requests.run(() -> catalog.rename(1, "new", NOTHING));
            waitUntil(
                    "it is evicted",
                    () -> side == Side.CACHEGUARD || server.calls("unlink") + server.calls("del") > deletes);
            return catalog.name(1, NOTHING);
        };
        TransactionTemplate snapshot = new TransactionTemplate(transaction.getTransactionManager());
        // The other two remember the row in a session, whatever the isolation.
        snapshot.setIsolationLevel(
                access == Shop.Access.JDBC
                        ? TransactionDefinition.ISOLATION_REPEATABLE_READ
                        : TransactionDefinition.ISOLATION_DEFAULT);
        assertThat(requests.call(
                        access == Shop.Access.JPA
                                ? lateReader
                                : () -> snapshot.execute(status -> Futures.join(
                                        Futures.attempt(() -> CompletableFuture.completedFuture(lateReader.call()))))))
                .isEqualTo("old");
        if (side == Side.STOCK) {
            awaitCached("old");
        } else {
            assertThat(server.ttl("items::1")).isLessThanOrEqualTo(100);
            waitUntil("the new row is read", () -> read(1).equals("new"));
        }
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void anUncommittedRowIsItsWritersAlone(Side side, Shop.Access access) {
        begin(side, access);
        requests.run(() -> transaction.executeWithoutResult(status -> {
            catalog.update(1, "undone");
            assertThat(catalog.name(1, NOTHING)).isEqualTo("undone");
            if (side == Side.CACHEGUARD) {
                assertThat(read(1)).isEqualTo("old");
            }
            status.setRollbackOnly();
        }));
        awaitCached(side == Side.STOCK ? "undone" : "old");
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aRowThatIsCachedBeforeTheWritersCommitDoesNotStay(Side side, Shop.Access access) {
        begin(side, access);
        for (Runnable eviction : List.<Runnable>of(
                () -> catalog.rename(1, "new", NOTHING),
                catalog::evictAll,
                () -> caches.getCache("items").evict(1))) {
            jdbc.execute("update item set name = 'old'");
            awaitCached(read(1));
            requests.run(() -> transaction.executeWithoutResult(status -> {
                catalog.update(1, "new");
                eviction.run();
                awaitCached("nothing");
                awaitCached(read(1));
            }));
            assertThat(read(1)).isEqualTo(side == Side.STOCK ? "old" : "new");
            server.call("FLUSHALL");
        }
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aWriterThatDiedJustAfterItsCommitWouldLeaveNothingOldForLong(Side side, Shop.Access access) {
        begin(side, access);
        for (Consumer<Runnable> write : List.<Consumer<Runnable>>of(
                last -> catalog.rename(1, "new", last), last -> catalog.save(1, "new", last))) {
            awaitCached(read(1));
            requests.run(() -> write.accept(justAfterTheCommit(() -> {
                awaitCached(read(1));
                assertThat(server.stat("kept_changes") == 1).isEqualTo(side == Side.CACHEGUARD);
            })));
            waitUntil("the new row is cached for long", () -> read(1).equals("new") && server.ttl("items::1") > 30_000);
        }
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aPutCannotOvertakeALaterWritersPut(Side side, Shop.Access access) {
        begin(side, access);
        Map<String, BiConsumer<String, Runnable>> saves = Map.of(
                "items",
                (name, last) -> catalog.save(1, name, last),
                "renamed",
                (name, last) -> catalog.saveByResult(1, name, last));
        saves.forEach((cache, save) -> {
            requests.run(() -> save.accept("alone", NOTHING));
            waitUntil("it is put", () -> cached(cache).contains("alone"));
            requests.run(() -> save.accept(
                    "earlier", justAfterTheCommit(() -> requests.run(() -> save.accept("later", NOTHING)))));
            assertThat(catalog.select(1)).isEqualTo("later");
            if (side == Side.STOCK) {
                waitUntil("the earlier one stays", () -> cached(cache).contains("earlier"));
            } else {
                assertThat(cached(cache)).isEqualTo("nothing");
            }
        });
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aPutAfterItsTransactionsOwnClearIsStored(Side side, Shop.Access access) {
        begin(side, access);
        awaitCached(read(1));
        requests.run(() -> transaction.executeWithoutResult(status -> {
            catalog.evictAll();
            awaitCached("nothing");
            catalog.save(1, "new", NOTHING);
            caches.getCache("items").put(2, "by hand");
        }));
        awaitCached("new");
        waitUntil(
                "the other is kept too",
                () -> "by hand".equals(caches.getCache("items").get(2, String.class)));
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aRetryAndItsBystandersSucceedAfterOneFailedQuery(Side side, Shop.Access access) {
        begin(side, access);
        for (RuntimeException failure : List.of(
                new DataAccessResourceFailureException("reset"),
                new CannotAcquireLockException("40001", new SQLException("", "40001")))) {
            apps.reset();
            List<CompletableFuture<String>> bystanders = new ArrayList<>();
            assertThat(requests.call(() -> {
                        assertThatThrownBy(() -> catalog.name(1, () -> {
                                    bystanders.addAll(startMany(6, number -> read(1)));
                                    waitUntil("they wait", () -> side == Side.STOCK || server.stat("wait") > 0);
                                    throw failure;
                                }))
                                .isSameAs(failure);
                        return catalog.name(1, NOTHING);
                    }))
                    .isEqualTo("old");
            assertThat(results(bystanders)).containsOnly("old");
        }
    }

    @ParameterizedTest
    @EnumSource
    void aTransactionReusesWhatItHasLoadedSinceItsEviction(Shop.Access access) {
        begin(Side.CACHEGUARD, access);
        long startedNanos = System.nanoTime();
        requests.run(() -> transaction.executeWithoutResult(status -> {
            catalog.rename(1, "new", NOTHING);
            assertThat(IntStream.range(0, 300).mapToObj(turn -> catalog.name(1, NOTHING)))
                    .containsOnly("new");
        }));
        // It reuses a row for a second.
        assertThat((long) catalog.queries())
                .isLessThanOrEqualTo(1 + TimeUnit.NANOSECONDS.toSeconds(System.nanoTime() - startedNanos));
    }

    @ParameterizedTest
    @EnumSource
    void transactionsThatOnlyReadShareALoad(Shop.Access access) {
        begin(Side.CACHEGUARD, access);
        Runnable untilAllHaveAsked =
                () -> waitUntil("all have asked", () -> server.stat("wait") + catalog.queries() >= 10);
        CyclicBarrier together = new CyclicBarrier(10);
        assertThat(results(startMany(
                        10,
                        number -> requests.call(() -> transaction.execute(status -> {
                            Waits.meet(together);
                            return catalog.name(1, untilAllHaveAsked);
                        })))))
                .containsOnly("old");
        // On a busy machine a few more load, each after twice the wait of the one before.
        assertThat(catalog.queries()).isLessThan(10);
    }
}
