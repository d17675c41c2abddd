package cacheguard.benchmark;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.testing.Waits;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * One instance of the application. For each line of its input it makes some reads, and prints a line of their outcomes.
 */
final class Worker {
    static final String FAILED = "failed";
    static final String OUTDATED = "outdated";
    static final long READ_EVERY_MS = 100;

    private Worker() {}

    /**
     * The arguments are the ports of the cache and the database. A line is a contender's number, a key, threads, reads
     * for each, and when to start.
     */
    public static void main(String[] ports) {
        Database database = new Database(Integer.parseInt(ports[1]));
        PrintStream outcomes = System.out;
        System.setOut(System.err);
        List<Contender> contenders = Contender.all(Integer.parseInt(ports[0]), database);
        outcomes.println("ready");
        new BufferedReader(new InputStreamReader(System.in, UTF_8))
                .lines()
                .map(line -> line.split(" "))
                .forEach(words -> {
                    Contender contender = contenders.get(Integer.parseInt(words[0]));
                    int threads = Integer.parseInt(words[2]);
                    int reads = Integer.parseInt(words[3]);
                    long start = Long.parseLong(words[4]);
                    List<String> all = Waits.results(Waits.startMany(threads, thread -> {
                        // A single read is part of a stampede. A stream of them is spread evenly.
                        long first = start + (reads == 1 ? 0 : READ_EVERY_MS * thread / threads);
                        return IntStream.range(0, reads)
                                .mapToObj(number -> read(contender, database, words[1], first + number * READ_EVERY_MS))
                                .collect(Collectors.joining(" "));
                    }));
                    outcomes.println(String.join(" ", all));
                });
        System.exit(0);
    }

    /** The milliseconds from when it was due, with a word after them if it went wrong. */
    private static String read(Contender contender, Database database, String key, long due) {
        Waits.work(Math.max(0, due - System.currentTimeMillis()));
        long oldest = database.evicted();
        String fault;
        try {
            fault = Long.parseLong(contender.read().apply(contender.key(key))) < oldest ? OUTDATED : "";
        } catch (RuntimeException error) {
            fault = FAILED;
        }
        return (System.currentTimeMillis() - due) + ":" + fault;
    }
}
