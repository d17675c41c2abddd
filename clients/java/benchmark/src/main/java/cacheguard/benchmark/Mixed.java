package cacheguard.benchmark;

import cacheguard.internal.cache.RequestScope;
import cacheguard.spring.internal.work.Requests;
import cacheguard.testing.DatabaseServer;
import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.task.AsyncTaskExecutor;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.support.TransactionTemplate;

/** Two instances of a service under reads and writes, each with more threads than database connections. */
final class Mixed {
    private static final int INSTANCES = 2;
    private static final int THREADS = 32;
    private static final int CONNECTIONS = 4;
    private static final int ROWS = 100;
    private static final int CALLS_A_SECOND = 1000;
    private static final int CALLS = 5 * CALLS_A_SECOND;
    private static final double WRITES = 0.05;
    private static final double IN_A_TRANSACTION = 0.3;
    private static final int WARM_UP_ROUNDS = 2;
    private static final int ROUNDS = 5;

    private final RedisServer cache;
    private final AtomicLong queries = new AtomicLong();
    private final Map<Boolean, List<Instance>> sides = new HashMap<>();

    private record Instance(
            ConfigurableApplicationContext context,
            Catalog catalog,
            TransactionTemplate transaction,
            AsyncTaskExecutor threads) {}

    private record Round(long failed, long oldRows, long queries, double[] ms) {}

    private Mixed(RedisServer cache, DatabaseServer database) {
        this.cache = cache;
        for (boolean isGuarded : List.of(false, true)) {
            sides.put(
                    isGuarded,
                    Stream.generate(() -> start(database, isGuarded))
                            .limit(INSTANCES)
                            .toList());
        }
        jdbc().execute("create table item as select generate_series(0, " + (ROWS - 1) + ") id, 0 as version");
    }

    private JdbcTemplate jdbc() {
        return sides.get(false).get(0).context.getBean(JdbcTemplate.class);
    }

    private Instance start(DatabaseServer database, boolean isGuarded) {
        ConfigurableApplicationContext context = Contender.application(cache.port, "cacheguard.enabled=" + isGuarded)
                .properties(
                        "spring.datasource.url=" + database.url,
                        "spring.datasource.hikari.maximum-pool-size=" + CONNECTIONS,
                        "spring.task.execution.pool.core-size=" + THREADS)
                .initializers((GenericApplicationContext beans) -> beans.registerBean(
                        Catalog.class,
                        () -> new Catalog(
                                beans.getBean(JdbcTemplate.class), beans.getBean(StringRedisTemplate.class), queries)))
                .run();
        return new Instance(
                context,
                context.getBean(Catalog.class),
                context.getBean(TransactionTemplate.class),
                context.getBean(AsyncTaskExecutor.class));
    }

    private static Runnable callOf(Instance instance, boolean isByHand, Random chance) {
        // Row n is asked for about 1/(n + 1) as often as the first.
        int id = (int) Math.pow(ROWS + 1, chance.nextDouble()) - 1;
        Catalog catalog = instance.catalog;
        Runnable read = isByHand ? () -> catalog.readByHand(id) : () -> catalog.read(id);
        Runnable write = isByHand ? () -> catalog.writeByHand(id) : () -> catalog.write(id);
        Runnable call = chance.nextDouble() < WRITES ? write : read;
        return chance.nextDouble() < IN_A_TRANSACTION
                ? () -> instance.transaction.executeWithoutResult(status -> call.run())
                : call;
    }

    /** From a cold cache. A call's time counts from when it was due. */
    private Round run(List<Instance> instances, boolean isByHand, long seed) {
        cache.call("FLUSHALL");
        queries.set(0);
        Random chance = new Random(seed);
        List<CompletableFuture<Double>> calls = new ArrayList<>();
        long startNanos = System.nanoTime();
        for (int number = 0; number < CALLS; number++) {
            Instance instance = instances.get(chance.nextInt(INSTANCES));
            long dueNanos = startNanos + number * (1_000_000_000L / CALLS_A_SECOND);
            LockSupport.parkNanos(dueNanos - System.nanoTime());
            Runnable call = callOf(instance, isByHand, chance);
            calls.add(instance.threads
                    .submitCompletable(() -> {
                        // As the starter's filter does for a web request.
                        try (RequestScope request = new RequestScope(Requests::holdsConnection, false)) {
                            call.run();
                        }
                        return (System.nanoTime() - dueNanos) / 1e6;
                    })
                    .exceptionally(error -> Double.POSITIVE_INFINITY));
        }
        double[] ms =
                calls.stream().mapToDouble(CompletableFuture::join).sorted().toArray();
        long made = queries.get();
        // At rest, once a suspect row's short life is over.
        Waits.work(200);
        Catalog catalog = instances.get(0).catalog;
        List<String> rows = jdbc().queryForList("select version from item order by id", String.class);
        long old = IntStream.range(0, ROWS)
                .filter(id -> !rows.get(id).equals(isByHand ? catalog.readByHand(id) : catalog.read(id)))
                .count();
        return new Round(Arrays.stream(ms).filter(Double::isInfinite).count(), old, made, ms);
    }

    private void compare(boolean isByHand) {
        Map<Boolean, List<Round>> rounds = Map.of(false, new ArrayList<>(), true, new ArrayList<>());
        for (int round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
            for (boolean isGuarded : List.of(false, true)) {
                Round result = run(sides.get(isGuarded), isByHand, round);
                if (round >= 0) {
                    rounds.get(isGuarded).add(result);
                }
            }
        }
        for (boolean isGuarded : List.of(false, true)) {
            List<Round> own = rounds.get(isGuarded);
            double[] ms = own.stream()
                    .flatMapToDouble(it -> Arrays.stream(it.ms))
                    .sorted()
                    .toArray();
            System.out.printf(
                    "| %s, %s | %d | %d | %d | %.1f | %.1f |%n",
                    isByHand ? "By hand" : "Annotations",
                    isGuarded ? "cacheguard" : "stock",
                    own.stream().mapToLong(Round::failed).sum(),
                    own.stream().mapToLong(Round::oldRows).sum(),
                    own.stream().mapToLong(Round::queries).sum(),
                    ms[ms.length / 2],
                    ms[ms.length * 99 / 100]);
        }
    }

    static void print(RedisServer cache) throws IOException {
        try (DatabaseServer database = new DatabaseServer(DatabaseServer.Kind.POSTGRESQL)) {
            Mixed mixed = new Mixed(cache, database);
            System.out.println(
                    "\n| Service | Failed | Old rows at rest | Queries | p50 ms | p99 ms |\n| --- | ---: | ---: | ---: | ---: | ---: |");
            mixed.compare(false);
            mixed.compare(true);
            mixed.sides.values().forEach(side -> side.forEach(instance -> instance.context.close()));
        }
    }
}
