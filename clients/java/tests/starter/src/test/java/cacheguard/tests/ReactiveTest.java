package cacheguard.tests;

import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.spring.CacheTags;
import cacheguard.spring.TagEvictions;
import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.function.Supplier;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.core.ReactiveStringRedisTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.reactive.AbstractReactiveTransactionManager;
import org.springframework.transaction.reactive.GenericReactiveTransaction;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import org.springframework.transaction.reactive.TransactionalOperator;
import org.springframework.transaction.support.TransactionTemplate;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Schedulers;

@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class ReactiveTest {
    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;
    private final ConfigurableApplicationContext context =
            apps.start("cacheguard.max-wait=20s", "cacheguard.transaction-grace=5m");
    private final Rows rows = context.getBean(Rows.class);

    @BeforeEach
    void reset() {
        apps.reset();
    }

    @Test
    void aFluxIsCachedWholeEvenIfItsCallerWantsOnlyItsStart() {
        assertThat(rows.flux("k", () -> "v").collectList().block()).containsExactly("v", "v");
        assertThat(rows.flux("k", Apps.NEVER).collectList().block()).containsExactly("v", "v");
        Sinks.One<String> last = Sinks.one();
        assertThat(rows.fluxOf("start", Flux.just("a").concatWith(last.asMono()))
                        .blockFirst())
                .isEqualTo("a");
        last.tryEmitValue("b");
        assertThat(rows.fluxOf("start", Flux.just("again")).collectList().block())
                .containsExactly("a", "b");
    }

    @Test
    void layersOnDifferentThreadsShareAPermitAndMayCacheOneKey() {
        server.call("CACHE.POLICY SET rows:: CONCURRENT 1");
        Mono<String> inner = Mono.defer(() -> rows.monoOf("b", rows.monoOf("a", Mono.just("v"))));
        assertThat(rows.monoOf("a", inner.subscribeOn(Schedulers.parallel())).block())
                .isEqualTo("v");
        apps.assertNoLeaseIsLeft();
        assertThat(server.text("DBSIZE")).isEqualTo("2");
    }

    @Test
    void anEvictionNeverBlocksTheThreadOfLettuceThatItsMethodEndedOn() {
        ReactiveStringRedisTemplate redis = context.getBean(ReactiveStringRedisTemplate.class);
        server.call("SET other v");
        Mono<String> read = redis.opsForValue().get("other");
        // A reply that is there before it is asked for comes on the asking thread.
        Mono<String> onLettuce = read.repeat()
                .filter(value -> Thread.currentThread().getName().startsWith("lettuce"))
                .next();
        for (var write : List.<Function<CompletableFuture<String>, Future<String>>>of(
                update -> rows.evictAfter("k", Mono.fromFuture(update)).toFuture(),
                update -> rows.putAfter("k", Mono.fromFuture(update)).toFuture(),
                update -> rows.evictAfter("k", update))) {
            server.call("CLIENT PAUSE 60000 WRITE");
            CompletableFuture<String> update = new CompletableFuture<>();
            Future<String> written = write.apply(update);
            onLettuce.subscribe(update::complete);
            waitUntil("the write is held", () -> server.info("blocked_clients").equals("1"));
            assertThat(read.block()).isEqualTo("v");
            assertThat(written).isNotDone();
            server.call("CLIENT UNPAUSE");
            assertThat(written).succeedsWithin(Duration.ofMinutes(1));
        }
        assertThat(server.state("rows::k")).isEqualTo("absent");
    }

    @Test
    void aSubscriberThatCancelsAfterTheWriteLeavesNoOldRow() {
        List<Supplier<Disposable>> writes = List.of(
                () -> rows.evictAfter("k", Mono.never()).subscribe(),
                () -> rows.evictAfter("k", Flux.never()).subscribe(),
                () -> rows.evictAllAfter(true, Mono.never()).subscribe());
        for (Supplier<Disposable> write : writes) {
            apps.reset();
            read("old");
            write.get().dispose();
            waitUntil("it is evicted", () -> server.state("rows::k").equals("absent"));
        }
    }

    @Test
    void aCancelEvictsNothingThatTheMethodWouldNotHave() {
        read("kept");
        rows.evictAllAfter(false, Mono.never()).subscribe().dispose();
        rows.putAfter("k", Mono.never()).subscribe().dispose();
        rows.evictAfter("k", Mono.error(new IllegalStateException()))
                .onErrorResume(error -> Mono.never())
                .subscribe()
                .dispose();
        // It waits its turn behind any eviction of theirs.
        server.call("SET rows::other v");
        rows.evictAfter("other", Mono.never()).subscribe().dispose();
        waitUntil("it is evicted", () -> server.state("rows::other").equals("absent"));
        assertThat(read("queried")).isEqualTo("kept");
    }

    @Test
    void aCancelDoesNotWaitForAClientThatBlocks() {
        try (var onJedis = apps.start("spring.data.redis.client-type=jedis", "spring.data.redis.timeout=10m")) {
            Style.PLAIN.read(onJedis.getBean(Rows.class), "k", () -> "old");
            Disposable write =
                    onJedis.getBean(Rows.class).evictAfter("k", Mono.never()).subscribe();
            server.call("CLIENT PAUSE 600000 WRITE");
            try {
                assertThat(CompletableFuture.runAsync(write::dispose)).succeedsWithin(Duration.ofSeconds(30));
            } finally {
                server.call("CLIENT UNPAUSE");
            }
            waitUntil("it is evicted", () -> server.state("rows::k").equals("absent"));
        }
    }

    /** Spring's own steps of a transaction, with no database behind them. */
    @SuppressWarnings("serial")
    static class Manager extends AbstractReactiveTransactionManager {
        @Override
        protected Object doGetTransaction(TransactionSynchronizationManager manager) {
            return new Object();
        }

        @Override
        protected Mono<Void> doBegin(
                TransactionSynchronizationManager manager, Object own, TransactionDefinition definition) {
            return Mono.empty();
        }

        @Override
        protected Mono<Void> doCommit(TransactionSynchronizationManager manager, GenericReactiveTransaction status) {
            return Mono.empty();
        }

        @Override
        protected Mono<Void> doRollback(TransactionSynchronizationManager manager, GenericReactiveTransaction status) {
            return Mono.empty();
        }
    }

    private static List<String> inTransaction(boolean commits, Supplier<Flux<String>> work) {
        return TransactionalOperator.create(new Manager())
                .execute(status -> {
                    if (!commits) {
                        status.setRollbackOnly();
                    }
                    return work.get();
                })
                .collectList()
                .block();
    }

    private String read(String row) {
        return Style.PLAIN.read(rows, "k", () -> {
            CacheTags.add("t");
            return row;
        });
    }

    private Mono<String> readElsewhere(String row) {
        return Mono.fromCallable(() -> read(row)).subscribeOn(Schedulers.boundedElastic());
    }

    @Test
    void whatOthersCacheDuringAReactiveTransactionsWriteGoesAtItsEnd() {
        List<Supplier<Mono<?>>> writes = List.of(
                () -> rows.evictAfter("k", Mono.just("done")),
                () -> rows.evictBefore("k", readElsewhere("old")),
                () -> context.getBean(TagEvictions.class).evictReactive("t"),
                () -> rows.putAfter("k", Mono.just("new")));
        for (Supplier<Mono<?>> write : writes) {
            for (boolean commits : List.of(true, false)) {
                apps.reset();
                read("old");
                assertThat(inTransaction(
                                commits,
                                () -> write.get()
                                        .thenMany(
                                                Flux.concat(rows.monoOf("k", Mono.just("new")), readElsewhere("old")))))
                        .containsExactly("new", "old");
                assertThat(read(commits ? "new" : "queried")).isEqualTo(commits ? "new" : "queried");
            }
        }
    }

    @Test
    void aRowThatAReactiveTransactionLoadedIsCachedOnlyIfItCommits() {
        for (boolean commits : List.of(false, true)) {
            assertThat(inTransaction(
                            commits,
                            () -> Flux.concat(
                                    rows.monoOf("k", Mono.just("own")), rows.monoOf("k", Mono.just("again")))))
                    .containsExactly("own", "own");
            waitUntil("its load has ended", () -> server.stat("loads_in_flight") == 0);
            assertThat(server.state("rows::k")).isEqualTo(commits ? "fresh" : "absent");
        }
    }

    static class Orders {
        @Transactional("reactive")
        @CacheEvict(cacheNames = "rows", key = "#result")
        public Mono<String> change(Mono<String> update) {
            return update;
        }
    }

    @Import(Orders.class)
    @EnableTransactionManagement(proxyTargetClass = true)
    static class WithOrders {
        static volatile Runnable atCommit;

        @Bean
        Manager reactive() {
            @SuppressWarnings("serial")
            Manager watched = new Manager() {
                @Override
                protected Mono<Void> doCommit(
                        TransactionSynchronizationManager manager, GenericReactiveTransaction status) {
                    return Mono.fromRunnable(atCommit);
                }
            };
            return watched;
        }
    }

    @Test
    void aMethodsOwnReactiveTransactionCommitsWithItsKeyChanging() {
        read("old");
        WithOrders.atCommit = () -> {
            Waits.start(() -> read("old")).join();
            assertThat(server.stat("kept_changes")).isOne();
        };
        assertThat(apps.with(WithOrders.class)
                        .getBean(Orders.class)
                        .change(Mono.just("k"))
                        .block())
                .isEqualTo("k");
        assertThat(read("new")).isEqualTo("new");
    }

    @Test
    void aWriteThatIsRetriedTakesEffectAtTheCommitOfItsNewTransaction() {
        List<Function<Mono<String>, Mono<String>>> writes =
                List.of(update -> rows.evictAfter("k", update), update -> rows.evictBefore("k", update));
        for (Function<Mono<String>, Mono<String>> write : writes) {
            apps.reset();
            AtomicInteger tries = new AtomicInteger();
            write.apply(Mono.just("done")
                            .filter(done -> tries.incrementAndGet() > 1)
                            .single())
                    .then(readElsewhere("old"))
                    .as(TransactionalOperator.create(new Manager())::transactional)
                    .retry(1)
                    .block();
            assertThat(read("new")).isEqualTo("new");
        }
    }

    @Test
    void callersMayBlockEveryThreadOfReactorsSharedPool() {
        int threads = Schedulers.DEFAULT_BOUNDED_ELASTIC_SIZE;
        CyclicBarrier together = new CyclicBarrier(threads);
        TransactionTemplate blocking = new TransactionTemplate(context.getBean(PlatformTransactionManager.class));
        Flux.range(0, threads)
                .map(String::valueOf)
                .flatMap(
                        id -> Mono.fromCallable(() -> {
                                    together.await();
                                    blocking.executeWithoutResult(status -> {
                                        Style.PLAIN.read(rows, id, () -> "v");
                                        Style.PLAIN.read(rows, id, Apps.NEVER);
                                    });
                                    inTransaction(
                                            true,
                                            () -> rows.evictAfter(id, Mono.just("done"))
                                                    .flux());
                                    context.getBean(TagEvictions.class)
                                            .evictReactive("t")
                                            .block();
                                    return together.await();
                                })
                                .subscribeOn(Schedulers.boundedElastic()),
                        threads)
                .blockLast(Duration.ofMinutes(1));
        assertThat(server.text("DBSIZE")).isEqualTo("0");
    }
}
