package cacheguard.benchmark;

import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.GuardedCache;
import cacheguard.testing.RedisServer;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import java.util.function.IntPredicate;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/**
 * The CPU that a hit costs the application's threads, Netty's included. Contenders take turns, and each gets its median
 * round.
 */
final class Hits {
    private static final int KEYS = 1000;
    private static final int PAGE = 100;
    private static final int WARM_UP_ROUNDS = 30;
    private static final int ROUNDS = 31;
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

    private Hits() {}

    /** {@code run} makes the numbered call, and says whether its result was right. */
    private record Work(String name, String peer, int calls, IntPredicate run) {}

    private static List<String> keys(UnaryOperator<String> naming) {
        return IntStream.range(0, KEYS)
                .mapToObj(number -> naming.apply("hit:" + number))
                .toList();
    }

    private static Work through(Contender contender, String peer, String row) {
        List<String> keys = keys(contender::key);
        int calls = contender.name().contains("local") ? 20 * KEYS : KEYS;
        return new Work(
                contender.name(),
                peer,
                calls,
                number -> row.equals(contender.read().apply(keys.get(number % KEYS))));
    }

    private static List<Work> withoutSpring(RedisServer server, String row) {
        RedisCommands<String, String> lettuce =
                RedisClient.create(server.url()).connect().sync();
        Cacheguard client = Cacheguard.connect(server.url());
        GuardedCache<String> cache =
                client.cache(Codec.text()).ttl(Duration.ofHours(1)).build();
        GuardedCache<String> local = client.cache(Codec.text())
                .ttl(Duration.ofHours(1))
                .local(10 * KEYS, Duration.ofHours(1))
                .build();
        List<String> keys = keys(key -> key);
        keys.forEach(key -> lettuce.setex(key, 3600, row));
        IntFunction<List<String>> page = number -> keys.subList(number * PAGE % KEYS, number * PAGE % KEYS + PAGE);
        String get = "Lettuce's `GET`";
        String mget = "Lettuce's `MGET` of 100";
        return List.of(
                new Work(get, get, KEYS, number -> row.equals(lettuce.get(keys.get(number)))),
                new Work("`get`", get, KEYS, number -> row.equals(cache.get(keys.get(number), load -> null))),
                new Work(
                        "`get`, local level",
                        get,
                        20 * KEYS,
                        number -> row.equals(local.get(keys.get(number % KEYS), load -> null))),
                new Work(
                        mget,
                        mget,
                        KEYS / 5,
                        number -> lettuce.mget(page.apply(number).toArray(String[]::new)).stream()
                                        .filter(it -> row.equals(it.getValue()))
                                        .count()
                                == PAGE),
                new Work(
                        "`getAll` of 100",
                        mget,
                        KEYS / 5,
                        number -> cache.getAll(page.apply(number), missing -> Map.of()).rows().values().stream()
                                        .filter(row::equals)
                                        .count()
                                == PAGE));
    }

    private static long cpuNanos() {
        return Arrays.stream(THREADS.getAllThreadIds())
                .map(THREADS::getThreadCpuTime)
                .sum();
    }

    private static double microsOfACall(Work work) {
        long before = cpuNanos();
        for (int number = 0; number < work.calls; number++) {
            if (!work.run.test(number)) {
                throw new IllegalStateException(work.name + " gave a wrong result");
            }
        }
        return (cpuNanos() - before) / 1000.0 / work.calls;
    }

    static void print(RedisServer server, Database database, List<Contender> contenders) {
        database.reset(0);
        String row = database.query();
        List<Contender> all = new ArrayList<>(contenders);
        all.add(Contender.inMemory(server.port, database));
        List<Work> works = new ArrayList<>();
        all.forEach(it -> works.add(through(it, Contender.STOCK, row)));
        Contender.pairs(server.port, database)
                .forEach(pair ->
                        pair.forEach(it -> works.add(through(it, pair.get(0).name(), row))));
        works.addAll(withoutSpring(server, row));
        IntStream.range(0, WARM_UP_ROUNDS).forEach(round -> works.forEach(Hits::microsOfACall));
        long queries = database.queries();
        Map<String, List<Double>> costs = new HashMap<>();
        for (int round = 0; round < ROUNDS; round++) {
            works.forEach(work ->
                    costs.computeIfAbsent(work.name, name -> new ArrayList<>()).add(microsOfACall(work)));
        }
        if (database.queries() != queries) {
            throw new IllegalStateException("a timed read was no hit");
        }
        costs.values().forEach(Collections::sort);
        System.out.println("\n| A hit through | µs of CPU | Beside | Ratio |\n| --- | ---: | --- | ---: |");
        for (Work work : works) {
            double cost = costs.get(work.name).get(ROUNDS / 2);
            double ratio = cost / costs.get(work.peer).get(ROUNDS / 2);
            System.out.printf(
                    "| %s | %.2f | %s | %s |%n",
                    work.name, cost, work.peer, (ratio < 0.5 ? "%.3f×" : "%.2f×").formatted(ratio));
        }
    }
}
