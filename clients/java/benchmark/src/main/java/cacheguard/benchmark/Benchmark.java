package cacheguard.benchmark;

import cacheguard.testing.RedisServer;
import java.io.IOException;
import java.util.List;

/** Prints the Java figures of docs/comparison.md, which has the method. */
final class Benchmark {
    private Benchmark() {}

    public static void main(String[] arguments) {
        int status = 0;
        try (RedisServer cache = RedisServer.start();
                RedisServer store = RedisServer.bare("")) {
            Database database = new Database(store.port);
            System.out.printf("Java %s, Redis %s%n", Runtime.version(), cache.info("redis_version"));
            List<String> parts = List.of(arguments.length > 0 ? arguments : new String[] {"service", "hits", "fleet"});
            if (parts.contains("service")) {
                Mixed.print(cache);
            }
            List<Contender> contenders = Contender.all(cache.port, database);
            if (parts.contains("hits")) {
                Hits.print(cache, database, contenders);
            }
            if (parts.contains("fleet")) {
                try (Fleet fleet = new Fleet(cache.port, store.port, database, contenders)) {
                    fleet.print();
                }
            }
        } catch (IOException | RuntimeException error) {
            error.printStackTrace();
            status = 1;
        }
        // The peers' threads would keep the process alive.
        System.exit(status);
    }
}
