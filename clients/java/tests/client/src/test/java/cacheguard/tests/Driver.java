package cacheguard.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.CacheguardException;
import cacheguard.Codec;
import cacheguard.FencedLock;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.LoadContext;
import cacheguard.OnOutage;
import cacheguard.OutageException;
import cacheguard.Page;
import cacheguard.UnavailableException;
import cacheguard.UnitOfWork;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Stream;

/** The driver for {@code clients/spec}, which describes its orders. Each object is one caller. */
final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final PrintStream OUTPUT = new PrintStream(System.out, true, UTF_8);
    private static final Map<String, Cacheguard> CLIENTS = new ConcurrentHashMap<>();
    private static final Map<String, GuardedCache<String>> CACHES = new ConcurrentHashMap<>();
    private static final Codec<String> CODEC = new Codec<>() {
        @Override
        public byte[] encode(String row) {
            return row.getBytes(UTF_8);
        }

        @Override
        public String decode(byte[] bytes) throws IOException {
            if (new String(bytes, UTF_8).equals("undecodable")) {
                throw new IOException("It can't be decoded");
            }
            return new String(bytes, UTF_8);
        }
    };

    private final String name;
    private final BlockingQueue<Order> orders = new LinkedBlockingQueue<>();
    private int depth = -1;
    private UnitOfWork unit;
    private Map<String, LoadContext> loading;

    record Order(
            String caller,
            List<String> words,
            String process,
            Map<String, String> options,
            String url,
            boolean cluster,
            String sentinel) {}

    private Driver(String name) {
        this.name = name;
        Thread thread = new Thread(() -> {
            try {
                serve(Stream.empty());
            } catch (IOException | InterruptedException error) {
                throw new IllegalStateException(error);
            }
        });
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] arguments) throws IOException {
        Map<String, Driver> callers = new HashMap<>();
        for (Scanner lines = new Scanner(System.in, UTF_8); lines.hasNextLine(); ) {
            Order order = JSON.readValue(lines.nextLine(), Order.class);
            callers.computeIfAbsent(order.caller, Driver::new).orders.add(order);
        }
    }

    private static Cacheguard clientFor(Order order) {
        String url = order.sentinel == null
                ? order.url
                : order.url.replace("redis:", "redis-sentinel:") + "#" + order.sentinel;
        return CLIENTS.computeIfAbsent(
                order.process,
                it -> Cacheguard.builder().url(url).cluster(order.cluster).build());
    }

    private static GuardedCache<String> cacheFor(Order order) {
        return CACHES.computeIfAbsent(order.process + order.options, it -> {
            CacheBuilder<String> cache = clientFor(order).cache(CODEC);
            order.options.forEach((option, text) -> {
                Duration time = option.endsWith("_ms") ? Duration.ofMillis(Long.parseLong(text)) : null;
                switch (option) {
                    case "ttl_ms" -> cache.ttl(time);
                    case "wait_ms" -> cache.maxWait(time);
                    case "retry_ms" -> cache.retry(time);
                    case "lease_ms" -> cache.lease(time);
                    case "max_load_ms" -> cache.maxLoad(time);
                    case "refresh_ms" -> cache.refresh(time);
                    case "on_outage" -> cache.onOutage(OnOutage.valueOf(text.toUpperCase(Locale.ROOT)));
                    case "local_entries" -> cache.local(Integer.parseInt(text), Duration.ofMinutes(1));
                    case "gate" ->
                        cache.gate(
                                clientFor(order).gate("ids", 1000, each -> each.accept(text)),
                                key -> key.substring(key.lastIndexOf(':') + 1));
                    default -> throw new UnsupportedOperationException(option);
                }
            });
            return cache.build();
        });
    }

    private static Stream<?> named(Exception error) {
        if (error instanceof UnavailableException refusal) {
            return Stream.of("throws", "Unavailable", refusal.status());
        }
        String name = error instanceof OutageException
                ? "RedisDown"
                : error instanceof CacheguardException
                        ? error.getClass().getSimpleName().replace("Exception", "")
                        : error instanceof IllegalStateException
                                ? "BadOption"
                                : error instanceof IOException ? "Failure" : error.toString();
        return Stream.of("throws", name);
    }

    private void say(Stream<?> words) throws IOException {
        List<String> text = words.map(
                        it -> it instanceof Enum<?> ? it.toString().toLowerCase(Locale.ROOT) : String.valueOf(it))
                .toList();
        if (!text.isEmpty()) {
            OUTPUT.println(JSON.writeValueAsString(
                    Stream.concat(Stream.of(name), text.stream()).toList()));
        }
    }

    /** Until it is told to return or throw. */
    private String serve(Stream<?> greeting) throws IOException, InterruptedException {
        depth++;
        say(greeting);
        try {
            while (true) {
                Order order = orders.take();
                String row = order.words.size() > 1 ? order.words.get(1) : "null";
                if (order.words.get(0).equals("return")) {
                    return row.equals("null") ? null : row;
                }
                if (order.words.get(0).equals("throw")) {
                    throw new IOException("The query has failed");
                }
                try {
                    Object result = obey(order, row);
                    say(Stream.concat(
                            Stream.of("gives"), result instanceof Stream<?> several ? several : Stream.of(result)));
                } catch (Exception error) {
                    say(named(error));
                }
            }
        } finally {
            depth--;
        }
    }

    private Object obey(Order order, String subject) throws Exception {
        List<String> words = order.words;
        UnitOfWork.Work<String, Exception> work = begun -> {
            unit = begun;
            return serve(Stream.of("begins"));
        };
        switch (words.get(0)) {
            case "depth" -> {
                return depth;
            }
            case "close" -> clientFor(order).close();
            case "tag" -> loading.values().forEach(load -> load.tag(subject));
            case "do-not-cache" -> loading.values().forEach(LoadContext::doNotCache);
            case "wrote" -> unit.wrote();
            case "transaction" -> UnitOfWork.transaction(work);
            case "read-only" -> UnitOfWork.readOnly(work);
            case "lock" -> {
                FencedLock lock = clientFor(order).lock(subject);
                lock.lock();
                serve(Stream.of("locks", lock.fence()));
                lock.unlock();
            }
            default -> {
                return use(cacheFor(order), order, subject);
            }
        }
        return "done";
    }

    private Object use(GuardedCache<String> cache, Order order, String subject) {
        List<String> words = order.words;
        return switch (words.get(0)) {
            case "get" -> cache.get(subject, load -> loadRow(Map.of(subject, load)));
            case "many" -> many(cache, words.subList(1, words.size()));
            case "put" -> cache.put(subject, words.get(2), null, words.subList(3, words.size()));
            case "invalidate" -> cache.invalidate(subject);
            case "invalidate-tag" -> cache.invalidateTag(subject);
            case "invalidate-prefix" -> clientFor(order).invalidatePrefix(subject, Invalidation.HARD);
            default -> {
                long before = cache.stats().loads();
                for (int read = 0; read < Integer.parseInt(words.get(2)); read++) {
                    cache.get(subject, load -> "row");
                }
                yield cache.stats().loads() - before;
            }
        };
    }

    private String loadRow(Map<String, LoadContext> keys) throws IOException, InterruptedException {
        Map<String, LoadContext> outer = loading;
        loading = keys;
        try {
            return serve(
                    Stream.concat(Stream.of("loads"), keys.keySet().stream().sorted()));
        } finally {
            loading = outer;
        }
    }

    private Stream<String> many(GuardedCache<String> cache, List<String> keys) {
        Page<String> page = cache.getAll(keys, missing -> {
            String row = loadRow(missing);
            Map<String, String> rows = new HashMap<>();
            missing.keySet().forEach(key -> rows.put(key, row));
            return rows;
        });
        return keys.stream()
                .map(key -> page.unavailable().containsKey(key)
                        ? "unavailable"
                        : page.rows().get(key));
    }
}
