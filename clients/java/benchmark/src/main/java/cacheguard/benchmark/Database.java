package cacheguard.benchmark;

import cacheguard.testing.Waits;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.sync.RedisCommands;
import java.util.Map;

/**
 * Stands for a database of one row that several processes query. A Redis server of its own holds the row and the
 * counts.
 */
final class Database {
    private final RedisCommands<String, String> store;

    Database(int port) {
        store = RedisClient.create("redis://127.0.0.1:" + port).connect().sync();
    }

    void reset(long queryMs) {
        store.mset(Map.of("revision", "0", "evicted", "0", "queries", "0", "ms", Long.toString(queryMs)));
    }

    /** The row is its revision, in 100 digits. It is read at the start of the query. */
    String query() {
        String row = "%0100d".formatted(number("revision"));
        store.incr("queries");
        Waits.work(number("ms"));
        return row;
    }

    void change(Runnable eviction) {
        long revision = store.incr("revision");
        eviction.run();
        store.set("evicted", Long.toString(revision));
    }

    /** The newest revision whose eviction has returned. */
    long evicted() {
        return number("evicted");
    }

    long queries() {
        return number("queries");
    }

    private long number(String name) {
        return Long.parseLong(store.get(name));
    }
}
