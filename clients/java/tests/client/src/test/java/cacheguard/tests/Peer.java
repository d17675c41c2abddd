package cacheguard.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.FencedLock;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import java.io.PrintStream;
import java.time.Duration;
import java.util.Scanner;

/** The Java side of {@code clients/interop}, which describes what it is told. */
final class Peer {
    private Peer() {}

    public static void main(String[] arguments) {
        Scanner told = new Scanner(System.in, UTF_8);
        PrintStream say = new PrintStream(System.out, true, UTF_8);
        try (Cacheguard redis = Cacheguard.connect(arguments[0])) {
            Duration minute = Duration.ofMinutes(1);
            GuardedCache<String> cache =
                    redis.cache(Codec.text()).ttl(minute).maxWait(minute).build();
            while (told.hasNext()) {
                String order = told.next();
                String name = told.next();
                switch (order) {
                    case "read" ->
                        say.println(cache.get(name, load -> {
                            load.tag("rows");
                            say.println("loading");
                            String row = told.next();
                            return "null".equals(row) ? null : row;
                        }));
                    case "invalidate" -> {
                        redis.invalidateTag(name, Invalidation.HARD);
                        say.println("invalidated");
                    }
                    default -> {
                        FencedLock lock = redis.lock(name);
                        lock.lock();
                        say.println(lock.fence());
                        told.next();
                        lock.unlock();
                    }
                }
            }
        }
    }
}
