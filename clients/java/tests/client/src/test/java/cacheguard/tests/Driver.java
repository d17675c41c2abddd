package cacheguard.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.CacheBuilder;
import cacheguard.Cacheguard;
import cacheguard.CacheguardBuilder;
import cacheguard.CacheguardException;
import cacheguard.Codec;
import cacheguard.ErrorKind;
import cacheguard.FencedLock;
import cacheguard.Gate;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.LoadContext;
import cacheguard.OnOutage;
import cacheguard.OutageException;
import cacheguard.Page;
import cacheguard.ReadStatus;
import cacheguard.UnavailableException;
import cacheguard.UnitOfWork;
import cacheguard.internal.cache.CacheFace;
import cacheguard.internal.cache.Plain;
import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Scanner;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;

/** The driver for {@code clients/spec}, which describes its orders. Each object is one caller. */
final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final PrintStream OUTPUT = new PrintStream(System.out, true, UTF_8);
    private static final Map<String, Cacheguard> CLIENTS = new ConcurrentHashMap<>();
    private static final Map<String, GuardedCache<String>> CACHES = new ConcurrentHashMap<>();
    private static final Map<String, Gate> GATES = new ConcurrentHashMap<>();
    private static final Codec<String> CODEC = new Codec<>() {
        @Override
        public byte[] encode(String row) {
            return row.equals("unencodable") ? null : row.getBytes(UTF_8);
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
    private FencedLock lock;
    private Map<String, LoadContext> loading;

    record Order(
            String caller,
            List<String> words,
            String process,
            Map<String, String> options,
            String url,
            boolean cluster,
            String sentinel) {
        Optional<String> option(String name) {
            return Optional.ofNullable(options.get(name));
        }
    }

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

    private static String rowOf(String word) throws IOException {
        if (word.equals("fails")) {
            throw new IOException("Failure");
        }
        return word.equals("null") ? null : word;
    }

    private static Duration time(String ms) {
        return Duration.ofMillis(Long.parseLong(ms));
    }

    private static Cacheguard clientFor(Order order) {
        return CLIENTS.computeIfAbsent(order.process, it -> {
            CacheguardBuilder client =
                    Cacheguard.builder().url(order.url).sentinel(order.sentinel).cluster(order.cluster);
            order.option("timeout_ms").map(Driver::time).ifPresent(client::timeout);
            order.option("max_waiters").map(Integer::valueOf).ifPresent(client::maxWaiters);
            order.option("max_queued").map(Integer::valueOf).ifPresent(client::maxQueued);
            return client.build();
        });
    }

    private static Gate gateFor(Order order) {
        String key = order.option("gate_key").orElse("ids");
        return GATES.computeIfAbsent(
                order.process, it -> clientFor(order).gate(key, 1000, each -> each.accept(order.options.get("gate"))));
    }

    private static GuardedCache<String> cacheFor(Order order) {
        return CACHES.computeIfAbsent(order.process + order.options, it -> {
            CacheBuilder<String> cache = clientFor(order).cache(CODEC);
            order.options.forEach((option, text) -> {
                switch (option) {
                    case "ttl_ms" -> cache.ttl(time(text));
                    case "null_ttl_ms" -> cache.nullTtl(time(text));
                    case "stale_ms" -> cache.stale(time(text));
                    case "wait_ms" -> cache.maxWait(time(text));
                    case "retry_ms" -> cache.retry(time(text));
                    case "lease_ms" -> cache.lease(time(text));
                    case "max_load_ms" -> cache.maxLoad(time(text));
                    case "refresh_ms" -> cache.refresh(time(text));
                    case "soft_ms" -> cache.invalidation(Invalidation.HARD.withSoft(time(text)));
                    case "lag_ms" -> cache.invalidation(Invalidation.HARD.withLag(time(text)));
                    case "jitter_percent" -> cache.jitterPercent(Integer.parseInt(text));
                    case "caller" -> cache.caller(() -> text);
                    case "on_outage" -> cache.onOutage(OnOutage.valueOf(text.toUpperCase(Locale.ROOT)));
                    case "local_entries" -> cache.local(Integer.parseInt(text), Duration.ofMinutes(1));
                    case "gate" -> cache.gate(gateFor(order), key -> key.substring(key.lastIndexOf(':') + 1));
                    default -> {}
                }
            });
            if (order.option("refresh_in_background").isEmpty()) {
                cache.refreshInBackground(UnaryOperator.identity());
            }
            return cache.errors(error -> "Answer".equals(error.getMessage()) ? ErrorKind.ANSWER : ErrorKind.FAILURE)
                    .build();
        });
    }

    private static Plain plainFor(Order order) {
        return new Plain(((CacheFace<String>) cacheFor(order)).core, RequestScope.current(), Unit.current());
    }

    /** As a framework sends it, with a client of its own that repeats nothing. */
    private static Object sendAsItIs(Plain plain, Request request) {
        return Futures.join(plain.core().client.router.sendOnce(request)).get(0);
    }

    private static void setPlainly(Plain plain, String key, byte[] value, Duration ttl) {
        CompletableFuture<?> afterAMiss = plain.set(key, value, ttl);
        if (afterAMiss != null) {
            Futures.join(afterAMiss);
            return;
        }
        sendAsItIs(
                plain,
                Request.on("SET", key).with(value).withAll(ttl == null ? List.of() : List.of("PX", ttl.toMillis())));
        plain.noteWrite(key, true);
    }

    private static Stream<?> named(Exception error) {
        System.err.println(error);
        if (error instanceof UnavailableException refusal) {
            return Stream.of(
                            Stream.of("throws", "Unavailable", refusal.status()),
                            refusal.fallback().stream().map(bytes -> new String(bytes, UTF_8)),
                            Stream.of("for-good")
                                    .filter(it -> refusal.retryAfter().isEmpty()))
                    .flatMap(words -> words);
        }
        String name = error.toString();
        if (error instanceof OutageException) {
            name = "RedisDown";
        } else if (name.contains("WRONGTYPE")) {
            name = "WRONGTYPE";
        } else if (error instanceof CacheguardException) {
            name = error.getClass()
                    .getSimpleName()
                    .replace("CodecException", "CodecError")
                    .replace("Exception", "");
        } else if (error instanceof IllegalStateException) {
            name = "BadOption";
        }
        return Stream.of("throws", error instanceof IOException ? error.getMessage() : name);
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
                    return rowOf(row);
                }
                if (order.words.get(0).equals("throw")) {
                    throw new IOException(row.equals("answer") ? "Answer" : "Failure");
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
            case "close" -> Optional.ofNullable(CLIENTS.remove(order.process)).ifPresent(Cacheguard::close);
            case "tag" -> loading.values().forEach(load -> load.tag(subject));
            case "do-not-cache" -> loading.values().forEach(LoadContext::doNotCache);
            case "wrote" -> unit.wrote();
            case "transaction" -> UnitOfWork.transaction(work);
            case "read-only" -> UnitOfWork.readOnly(work);
            case "set-ttl" -> loading.values().forEach(load -> load.ttl(time(subject)));
            case "lock", "pass-lock" -> {
                Duration wait = time(words.size() > 3 ? words.get(3) : "60000");
                lock = clientFor(order).lock(subject).withTtl(time(words.size() > 2 ? words.get(2) : "10000"));
                if (!lock.tryLock(wait.toMillis(), TimeUnit.MILLISECONDS)) {
                    throw new IOException("LockBusy");
                }
                try (AutoCloseable held = lock::unlock) {
                    if (words.get(0).equals("lock")) {
                        serve(Stream.of("locks", lock.fence()));
                    }
                }
            }
            case "request" -> {
                try (RequestScope scope = new RequestScope(() -> !subject.equals("without-a-connection"), false)) {
                    serve(Stream.of("begins"));
                }
            }
            case "plain-get" -> {
                byte[] bytes = plainFor(order).get(subject, true);
                return bytes == null ? null : new String(bytes, UTF_8);
            }
            case "plain-missed" -> plainFor(order).noteMisses(words.subList(1, words.size()));
            case "plain-set" ->
                setPlainly(
                        plainFor(order),
                        subject,
                        words.get(2).getBytes(UTF_8),
                        words.size() > 3 ? time(words.get(3)) : null);
            case "plain-delete" -> {
                Plain plain = plainFor(order);
                Futures.join(plain.beforeDelete(subject));
                Object count = sendAsItIs(plain, Request.on("DEL", subject));
                plain.noteDelete(subject);
                return count.equals(1L);
            }
            case "is-lost" -> {
                return lock.whenLost().isDone() || lock.isLost();
            }
            case "gate-is-ready" -> {
                return gateFor(order).isReady();
            }
            case "adding" -> {
                gateFor(order).add(subject);
                serve(Stream.of("begins"));
                gateFor(order).addAgain(subject);
            }
            default -> {
                return use(cacheFor(order), order, subject);
            }
        }
        return "done";
    }

    private Object use(GuardedCache<String> cache, Order order, String subject) throws IOException {
        List<String> words = order.words;
        return switch (words.get(0)) {
            case "get" ->
                cache.get(subject, load -> words.size() > 2 ? rowOf(words.get(2)) : loadRow(Map.of(subject, load)));
            case "local-hit" -> {
                long before = cache.stats().reads(ReadStatus.LOCAL);
                String row = rowOf(words.get(2));
                yield Objects.equals(cache.get(subject, load -> row), row)
                        && cache.stats().reads(ReadStatus.LOCAL) > before;
            }
            case "many-at-once" -> many(cache, words.subList(2, words.size()), subject);
            case "many" -> many(cache, words.subList(1, words.size()), null);
            case "put" -> cache.put(subject, rowOf(words.get(2)), null, words.subList(3, words.size()));
            case "invalidate" -> cache.invalidate(words.stream().skip(1).toArray(String[]::new));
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

    private Stream<String> many(GuardedCache<String> cache, List<String> keys, String atOnce) {
        Page<String> page = cache.getAll(keys, missing -> {
            String row = atOnce != null ? atOnce : loadRow(missing);
            Map<String, String> rows = new HashMap<>();
            missing.keySet().forEach(key -> rows.put(key, row));
            return rows;
        });
        return keys.stream()
                .distinct()
                .map(key -> page.unavailable().containsKey(key)
                        ? "unavailable"
                        : page.rows().get(key));
    }
}
