package cacheguard.benchmark;

import static cacheguard.testing.Waits.waitUntil;

import cacheguard.testing.Waits;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.BiConsumer;
import java.util.stream.Stream;

/** Four processes that read one key, while this one changes its row. */
final class Fleet implements AutoCloseable {
    private static final int PROCESSES = 4;
    private static final long QUERY_MS = 50;
    private static final long CHANGE_EVERY_MS = 30;
    /** For the processes to start their threads. */
    private static final long HEAD_START_MS = 300;

    private final List<Process> workers = new ArrayList<>();
    private final Database database;
    private final List<Contender> contenders;

    Fleet(int cachePort, int databasePort, Database database, List<Contender> contenders) throws IOException {
        this.database = database;
        this.contenders = contenders;
        String java = ProcessHandle.current().info().command().orElseThrow();
        for (int number = 0; number < PROCESSES; number++) {
            // On a small machine, four optimising compilers would take the cores from the reads.
            workers.add(new ProcessBuilder(
                            java,
                            "-XX:TieredStopAtLevel=1",
                            "-cp",
                            System.getProperty("java.class.path"),
                            Worker.class.getName(),
                            "" + cachePort,
                            "" + databasePort)
                    .redirectError(ProcessBuilder.Redirect.DISCARD)
                    .start());
        }
        for (Process worker : workers) {
            Objects.requireNonNull(worker.inputReader().readLine(), "a worker didn't start");
        }
    }

    private record Outcomes(List<String> reads, long queries) {
        long count(String fault) {
            return reads.stream().filter(read -> read.endsWith(fault)).count();
        }

        long p99() {
            long[] times = reads.stream()
                    .mapToLong(read -> Long.parseLong(read.split(":")[0]))
                    .sorted()
                    .toArray();
            return times[(int) Math.ceil(times.length * 0.99) - 1];
        }
    }

    /**
     * On a key that nobody has read yet. {@code meanwhile} is given that key's eviction, and a future that completes
     * when the reads have.
     */
    private Outcomes read(
            Contender contender, String key, int threads, int reads, BiConsumer<Runnable, Future<?>> meanwhile) {
        String order = "%d %s %d %d %d%n"
                .formatted(
                        contenders.indexOf(contender), key, threads, reads, System.currentTimeMillis() + HEAD_START_MS);
        CompletableFuture<List<String>> lines =
                Waits.start(() -> Waits.results(Waits.startMany(PROCESSES, number -> ask(workers.get(number), order))));
        meanwhile.accept(() -> contender.evict().accept(contender.key(key)), lines);
        return new Outcomes(List.of(String.join(" ", lines.join()).split(" ")), database.queries());
    }

    private static String ask(Process worker, String order) {
        try {
            worker.outputWriter().append(order).flush();
            return worker.inputReader().readLine();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private Outcomes stampede(Contender contender) {
        database.reset(QUERY_MS);
        return read(contender, UUID.randomUUID().toString(), 50, 1, (evict, reads) -> {});
    }

    private Outcomes changingKey(Contender contender) {
        database.reset(QUERY_MS);
        return read(contender, UUID.randomUUID().toString(), 10, 30, (evict, reads) -> {
            for (long due = System.currentTimeMillis() + HEAD_START_MS; !reads.isDone(); due += CHANGE_EVERY_MS) {
                Waits.work(Math.max(0, due - System.currentTimeMillis()));
                database.change(evict);
            }
        });
    }

    private boolean keepsOldRow(Contender contender) {
        database.reset(6 * QUERY_MS);
        String key = UUID.randomUUID().toString();
        read(contender, key, 1, 1, (evict, reads) -> {
            waitUntil("a query has read the row", () -> database.queries() > 0);
            // So that every process that will query has read the old row too.
            Waits.work(2 * QUERY_MS);
            database.change(evict);
        });
        return Long.parseLong(contender.read().apply(contender.key(key))) < database.evicted();
    }

    void print() {
        // The first run of each path loads its classes.
        contenders.forEach(this::changingKey);
        System.out.println(
                "\n| | Stampede: queries | failed | p99 ms | Changing key: queries | failed | outdated | p99 ms | Evicted during a load |");
        System.out.println("| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: | --- |");
        for (Contender contender : contenders) {
            Outcomes stampede = Stream.generate(() -> stampede(contender))
                    .limit(3)
                    .sorted(Comparator.comparingLong(Outcomes::p99))
                    .toList()
                    .get(1);
            Outcomes changing = changingKey(contender);
            System.out.printf(
                    "| %s | %d | %d | %d | %d | %d | %d | %d | %s |%n",
                    contender.name(),
                    stampede.queries,
                    stampede.count(Worker.FAILED),
                    stampede.p99(),
                    changing.queries,
                    changing.count(Worker.FAILED),
                    changing.count(Worker.OUTDATED),
                    changing.p99(),
                    keepsOldRow(contender) ? "old row stays" : "new row");
        }
    }

    @Override
    public void close() {
        workers.forEach(worker -> worker.destroyForcibly().onExit().join());
    }
}
