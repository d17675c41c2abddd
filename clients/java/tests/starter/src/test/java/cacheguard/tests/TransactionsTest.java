package cacheguard.tests;

import static cacheguard.testing.Waits.start;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import cacheguard.spring.CacheTags;
import cacheguard.spring.TagEvictions;
import cacheguard.testing.RedisServer;
import java.util.List;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class TransactionsTest {
    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;
    private final ConfigurableApplicationContext context = apps.start();
    private final Rows rows = context.getBean(Rows.class);
    /** It holds its leases for as long as its transaction lasts, so that a wait for one would show. */
    private final Rows patient = apps.start("cacheguard.transaction-grace=5m", "cacheguard.max-wait=20s")
            .getBean(Rows.class);

    @BeforeEach
    void reset() {
        apps.reset();
    }

    private TransactionTemplate transaction(int propagation) {
        TransactionTemplate template = new TransactionTemplate(context.getBean(PlatformTransactionManager.class));
        template.setPropagationBehavior(propagation);
        return template;
    }

    private void inTransaction(boolean commits, Runnable work) {
        transaction(TransactionDefinition.PROPAGATION_REQUIRED).executeWithoutResult(status -> {
            work.run();
            if (!commits) {
                status.setRollbackOnly();
            }
        });
    }

    private String read(String id, String row) {
        return Style.PLAIN.read(rows, id, () -> {
            CacheTags.add("t");
            return row;
        });
    }

    private String readElsewhere(String id, String row) {
        return start(() -> read(id, row)).join();
    }

    @Test
    void aTransactionAloneSeesItsWriteAndWhatOthersCacheMeanwhileGoesAtItsEnd() {
        Runnable byTag = () -> context.getBean(TagEvictions.class).evict("t");
        for (Runnable write : List.of(() -> rows.evict("k"), rows::evictAll, byTag, () -> rows.put("k", "new"))) {
            for (boolean commits : List.of(true, false)) {
                apps.reset();
                read("k", "old");
                inTransaction(commits, () -> {
                    write.run();
                    assertThat(read("k", "new")).isEqualTo("new");
                    assertThat(readElsewhere("k", "old")).isEqualTo("old");
                });
                assertThat(read("k", commits ? "new" : "queried")).isEqualTo(commits ? "new" : "queried");
            }
        }
    }

    @Test
    void theApplicationsOwnCallbackAfterACommitFindsTheKeyEvicted() {
        read("k", "old");
        inTransaction(true, () -> {
            TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                @Override
                public void afterCommit() {
                    assertThat(readElsewhere("k", "new")).isEqualTo("new");
                }
            });
            rows.evict("k");
        });
    }

    @Test
    void anEvictionBeforeTheMethodIsRepeatedAtCommit() {
        inTransaction(true, () -> {
            rows.evictFirst("k");
            readElsewhere("k", "old");
        });
        assertThat(read("k", "new")).isEqualTo("new");
    }

    @Test
    void whatTheMethodCachesAfterItIsTheRowBeforeItsUpdate() {
        Cache cache = context.getBean(CacheManager.class).getCache("rows");
        Runnable byHand = () -> {
            assertThat(cache.get("k")).isNull();
            cache.put("k", "old");
        };
        for (Runnable caching : List.of(() -> read("k", "old"), byHand)) {
            inTransaction(true, () -> rows.evictFirst("k", caching));
            assertThat(read("k", "new")).isEqualTo("new");
        }
    }

    @Test
    void anEvictionBeforeTheMethodIsRepeatedAtTheCommitOfTheMethodsOwnTransaction() {
        Runnable update = () -> inTransaction(true, () -> readElsewhere("k", "old"));
        for (Runnable write : List.<Runnable>of(() -> rows.evictFirst("k", update), () -> rows.evictAllFirst(update))) {
            write.run();
            assertThat(read("k", "new")).isEqualTo("new");
        }
        rows.evictAllFirst(() -> List.of("a", "b").forEach(id -> inTransaction(true, () -> rows.put(id, "put"))));
        assertThat(List.of(read("a", "unused"), read("b", "unused"))).containsOnly("put");
    }

    @ParameterizedTest
    @EnumSource
    void aRowIsCachedOnlyOnceItIsCommittedAndItsTransactionNeverWaitsForIt(Style style) {
        for (boolean commits : List.of(false, true)) {
            inTransaction(commits, () -> {
                style.read(patient, "k", () -> "uncommitted");
                assertThat(style.read(patient, "k", Apps.NEVER)).isEqualTo("uncommitted");
                assertThat(server.text("CACHE.GET rows::k")).isEqualTo("miss");
            });
            apps.assertNoLeaseIsLeft();
            waitUntil("it has ended", () -> server.text("CACHE.GET rows::k").equals(commits ? "hit" : "miss"));
        }
    }

    @Test
    void aLongTransactionKeepsNeitherOthersNorItsOwnInnerOneWaiting() {
        inTransaction(false, () -> {
            read("a", "uncommitted");
            read("b", "uncommitted");
            assertThat(readElsewhere("a", "committed")).isEqualTo("committed");
            String inner = transaction(TransactionDefinition.PROPAGATION_REQUIRES_NEW)
                    .execute(status -> read("b", "committed"));
            assertThat(inner).isEqualTo("committed");
        });
        assertThat(List.of(read("a", "unused"), read("b", "unused"))).containsOnly("committed");
    }

    @Test
    void whatASavepointTookBackIsNotCached() {
        inTransaction(
                true,
                () -> transaction(TransactionDefinition.PROPAGATION_NESTED).executeWithoutResult(status -> {
                    read("read", "undone");
                    rows.put("put", "undone");
                    status.setRollbackOnly();
                }));
        assertThat(List.of(read("read", "real"), read("put", "real"))).containsOnly("real");
    }

    @Test
    void aReadOnlyTransactionFillsAtOnce() {
        TransactionTemplate template = transaction(TransactionDefinition.PROPAGATION_REQUIRED);
        template.setReadOnly(true);
        template.executeWithoutResult(status -> {
            read("k", "v");
            assertThat(server.state("rows::k")).isEqualTo("fresh");
        });
    }

    @Test
    void aTransactionReusesItsRowOnlyBrieflyAndDoesNotStoreOneThatWasEvicted() {
        for (Rows own : List.of(patient, rows)) {
            apps.reset();
            inTransaction(true, () -> {
                Style.PLAIN.read(own, "k", () -> "old");
                waitUntil("only the patient one holds it", () -> own == patient || server.stat("loads_in_flight") == 0);
                server.call("CACHE.INVALIDATE rows::k");
                waitUntil(
                        "it reads again",
                        () -> Style.PLAIN.read(own, "k", () -> "new").equals("new"));
            });
            assertThat(read("k", "unused")).isEqualTo("new");
        }
    }

    @Test
    void aTransactionWaitsNeitherForItsOwnPermitNorForTheOneThatItSuspended() {
        server.call("CACHE.POLICY SET rows:: CONCURRENT 1");
        inTransaction(true, () -> {
            List.of("a", "b", "c").forEach(id -> Style.PLAIN.read(patient, id, () -> "outer"));
            String inner = transaction(TransactionDefinition.PROPAGATION_REQUIRES_NEW)
                    .execute(status -> Style.PLAIN.read(patient, "a", () -> "inner"));
            assertThat(inner).isEqualTo("inner");
        });
        apps.assertNoLeaseIsLeft();
        assertThat(read("c", "unused")).isEqualTo("outer");
    }

    /** It runs between the database's commit and the caches' changes. */
    private record JustAfterTheCommit(Runnable step) implements TransactionSynchronization {
        @Override
        public int getOrder() {
            return HIGHEST_PRECEDENCE;
        }

        @Override
        public void afterCommit() {
            start(() -> {
                        step.run();
                        return null;
                    })
                    .join();
        }
    }

    @Test
    void aPutCannotUndoALaterTransactionsWrite() {
        for (Runnable later : List.<Runnable>of(() -> rows.evict("k"), rows::evictAll, () -> rows.put("k", "later"))) {
            inTransaction(true, () -> {
                TransactionSynchronizationManager.registerSynchronization(
                        new JustAfterTheCommit(() -> inTransaction(true, later)));
                rows.put("k", "earlier");
            });
            apps.assertNoLeaseIsLeft();
            assertThat(read("k", "later")).isEqualTo("later");
        }
    }

    @Test
    void norCanAPutThatIsMadeJustBeforeTheCommit() {
        inTransaction(true, () -> {
            TransactionSynchronizationManager.registerSynchronization(new JustAfterTheCommit(() -> rows.evict("k")));
            TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                @Override
                public void beforeCommit(boolean readOnly) {
                    rows.put("k", "earlier");
                }
            });
        });
        assertThat(read("k", "later")).isEqualTo("later");
    }

    @Test
    void aPutIsStoredThoughLoadsAreRefused() {
        server.call("CACHE.POLICY SET rows:: RATE 0");
        inTransaction(true, () -> rows.put("k", "v"));
        assertThat(read("k", "unused")).isEqualTo("v");
    }

    @Test
    void whatAMethodsOwnTransactionQuietlyRolledBackIsNotCached() throws Exception {
        rows.plain(
                "outer",
                () -> rows.plain("k", () -> {
                    inTransaction(false, () -> {});
                    return "undone";
                }));
        assertThat(List.of(read("k", "real"), read("outer", "real"))).containsOnly("real");
        rows.plain(
                "caught",
                () -> catchThrowable(() -> inTransaction(true, () -> {
                            throw new IllegalStateException("no such row");
                        }))
                        .getMessage());
        assertThat(read("caught", "unused")).isEqualTo("no such row");
    }

    @Test
    void aPutThatItsMethodsOwnTransactionQuietlyRolledBackEvicts() throws Exception {
        read("k", "old");
        rows.putAfter("k", () -> {
            inTransaction(false, () -> {});
            return "undone";
        });
        assertThat(read("k", "real")).isEqualTo("real");
    }
}
