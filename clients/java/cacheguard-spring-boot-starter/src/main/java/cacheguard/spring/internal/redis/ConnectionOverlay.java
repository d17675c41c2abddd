package cacheguard.spring.internal.redis;

import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Keys;
import cacheguard.spring.internal.proxy.Overlay;
import cacheguard.spring.internal.proxy.Reflection;
import cacheguard.spring.internal.work.Waits;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.data.redis.RedisConnectionFailureException;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.Cursor;
import org.springframework.data.redis.core.ScanOptions;

/** A blocking connection. It opens the application's own only for a command that is sent as it is. */
final class ConnectionOverlay extends Overlay {
    private static final Set<String> SETS = Set.of("set", "setEx", "pSetEx");
    private static final Set<String> OTHER_WRITES =
            Set.of("setNX", "getSet", "setGet", "incr", "incrBy", "decr", "decrBy", "append", "setRange", "setBit");
    /** After these, a command may be queued, watched, or meant for another database. */
    private static final Set<String> STATEFUL =
            Set.of("multi", "watch", "openPipeline", "select", "execute", "getNativeConnection");

    /** These may delete keys unseen. */
    private static final Set<String> OPAQUE = Set.of("eval", "evalSha", "flushDb", "flushAll");
    /** These need a value that a transaction is holding back. */
    private static final Set<String> TOUCHES = Set.of(
            "expire",
            "pExpire",
            "expireAt",
            "pExpireAt",
            "persist",
            "ttl",
            "pTtl",
            "getDel",
            "strLen",
            "getRange",
            "getBit",
            "rename",
            "renameNX",
            "copy",
            "type",
            "dump");

    private static final Set<String> OTHERS = Set.of(
            "get",
            "getEx",
            "mGet",
            "exists",
            "mSet",
            "del",
            "unlink",
            "keys",
            "scan",
            "commands",
            "stringCommands",
            "keyCommands",
            "scriptingCommands",
            "isPipelined",
            "isQueueing",
            "close");
    private static final Classes CLASSES = new Classes(Stream.of(SETS, OTHER_WRITES, STATEFUL, OPAQUE, TOUCHES, OTHERS)
            .flatMap(Set::stream)
            .collect(Collectors.toSet()));

    private final RedisConnectionFactory factory;
    private final Servers servers;
    private final Server server;
    private volatile RedisConnection real;
    private volatile boolean isStateful;
    /** Something may depend on the application's connection, such as a cursor. */
    private boolean isPinned;

    private boolean isUsed;
    private long startedNanos;

    /** {@code real} may be null. */
    ConnectionOverlay(RedisConnectionFactory factory, Server server, Servers servers, RedisConnection real) {
        this.factory = factory;
        this.real = real;
        this.server = server;
        this.servers = servers;
    }

    Object face(Class<?> type) {
        return makeFace(CLASSES, type);
    }

    @Override
    public RedisConnection loadObject() {
        isPinned = true;
        return opened();
    }

    private RedisConnection opened() {
        if (real == null) {
            real = factory.getConnection();
        }
        return real;
    }

    private Object sendAsItIs(Method method, Object[] arguments) {
        return Reflection.call(opened(), method, arguments);
    }

    @Override
    protected Object take(Object self, Method method, Object[] arguments) {
        String name = method.getName();
        switch (name) {
            case "commands", "stringCommands", "keyCommands", "scriptingCommands" -> {
                return isStateful ? passOn(method) : self;
            }
            case "isPipelined", "isQueueing" -> {
                return real != null && (Boolean) sendAsItIs(method, arguments);
            }
            case "close" -> {
                // One that is only opened and closed is a test of whether Redis is up.
                return real == null && isUsed ? null : passOn(method);
            }
            default -> isStateful |= STATEFUL.contains(name);
        }
        if (STATEFUL.contains(name) || OPAQUE.contains(name)) {
            Optional.ofNullable(RequestScope.current())
                    .ifPresent(scope -> scope.forgetMisses(name.startsWith("eval") ? namedIn(arguments) : key -> true));
            return passOn(method, arguments);
        }
        if (isStateful || arguments.length == 0 || !Modifier.isPublic(method.getModifiers())) {
            return passOn(method, arguments);
        }
        isUsed = true;
        startedNanos = System.nanoTime();
        Intent intent = Objects.requireNonNullElseGet(Intent.open(), () -> new ByHand(servers));
        if (arguments[0] instanceof byte[] key) {
            return onKey(intent, Keys.textOf(key), method, arguments);
        }
        if (arguments[0] instanceof byte[][] keys && Arrays.stream(keys).noneMatch(Objects::isNull)) {
            return onKeys(intent, Arrays.stream(keys).map(Keys::textOf).toList(), method, arguments);
        }
        if (arguments[0] instanceof ScanOptions options) {
            return list(
                    intent,
                    options.getBytePattern() == null ? "*" : Keys.textOf(options.getBytePattern()),
                    method,
                    arguments);
        }
        return arguments[0] instanceof Map<?, ?> && intent instanceof ByHand byHand
                ? setAll(byHand, method, arguments)
                : passOn(method, arguments);
    }

    /** The keys that a script may delete: its arguments, or any if one of those is a pattern. */
    private static Predicate<String> namedIn(Object[] arguments) {
        return key -> !(arguments[arguments.length - 1] instanceof byte[][] words)
                || Arrays.stream(words)
                        .filter(Objects::nonNull)
                        .map(Keys::textOf)
                        .anyMatch(word -> word.equals(key) || word.endsWith("*"));
    }

    private Object onKey(Intent intent, String key, Method method, Object[] arguments) {
        String name = method.getName();
        boolean isWhole = name.equals("get")
                || name.equals("exists")
                || name.equals("keys")
                || SETS.contains(name) && Store.of(name, arguments) != null;
        if (!isWhole && intent instanceof ByHand byHand) {
            succeeds(attempt(() -> byHand.publish(server, key)));
        }
        return switch (name) {
            case "get", "getEx" -> get(intent, key, method, arguments);
            case "exists" ->
                intent instanceof ByHand byHand
                        ? exists(byHand, key, method, arguments)
                        : sendAsItIs(method, arguments);
            case "keys" -> list(intent, key, method, arguments);
            default -> TOUCHES.contains(name) ? sendAsItIs(method, arguments) : write(intent, key, method, arguments);
        };
    }

    private Object onKeys(Intent intent, List<String> keys, Method method, Object[] arguments) {
        String name = method.getName();
        if (name.equals("del") || name.equals("unlink")) {
            succeeds(attempt(() -> intent.beforeDelete(server, keys)));
            return instead(
                    intent,
                    attempt(() -> intent.delete(server, keys)),
                    (long) keys.size(),
                    method,
                    arguments,
                    () -> intent.noteDelete(server, keys));
        }
        Object result = sendAsItIs(method, arguments);
        return result instanceof List<?> values && values.size() == keys.size() && intent instanceof ByHand byHand
                ? afterGetOfMany(byHand, keys, values)
                : result;
    }

    private List<Object> afterGetOfMany(ByHand intent, List<String> keys, List<?> found) {
        List<Object> values = new ArrayList<>(found);
        List<String> missed = new ArrayList<>();
        for (int at = 0; at < keys.size(); at++) {
            byte[] own = intent.ownValue(server, keys.get(at));
            if (own != null) {
                values.set(at, own);
            } else if (values.get(at) == null) {
                missed.add(keys.get(at));
            }
        }
        attempt(() -> {
            intent.noteMisses(server, missed);
            return null;
        });
        return values;
    }

    private static <T> CompletableFuture<T> attempt(Supplier<CompletableFuture<T>> step) {
        try {
            return step.get();
        } catch (RuntimeException error) {
            return CompletableFuture.failedFuture(error);
        }
    }

    /** Waits, and says whether it has taken the place of the application's command. */
    private boolean succeeds(CompletableFuture<?> own) {
        if (own == null) {
            return false;
        }
        try {
            own.join();
            return true;
        } catch (CompletionException | CancellationException error) {
            server.checkAfter(error, startedNanos);
            return false;
        }
    }

    private CompletableFuture<byte[]> read(Supplier<CompletableFuture<byte[]>> step) {
        if (real != null && !isPinned && (RequestScope.current() != null || Intent.open() != null)) {
            // It may wait, and the loader may need this connection of the pool.
            real.close();
            real = null;
        }
        return attempt(step);
    }

    private Object get(Intent intent, String key, Method method, Object[] arguments) {
        boolean touches = arguments.length > 1;
        boolean asksFirst = (touches || server.readsFromReplicas()) && intent.takesAnyHit(server, key);
        byte[] found = asksFirst ? (byte[]) sendAsItIs(method, arguments) : null;
        if (found != null) {
            intent.noteHit(server, key, found);
            return found;
        }
        CompletableFuture<byte[]> own = read(() -> intent.get(server, key));
        if (!succeeds(own)) {
            return asksFirst ? null : sendAsItIs(method, arguments);
        }
        if (touches && !asksFirst && own.join() != null) {
            sendAsItIs(method, arguments);
        }
        return own.join();
    }

    private Object exists(ByHand intent, String key, Method method, Object[] arguments) {
        Object exists = sendAsItIs(method, arguments);
        if (!Boolean.FALSE.equals(exists)) {
            return exists;
        }
        CompletableFuture<byte[]> own = read(() -> intent.getAfterAbsence(server, key));
        return own != null && own.exceptionally(error -> null).join() != null;
    }

    private Object write(Intent intent, String key, Method method, Object[] arguments) {
        Store store = SETS.contains(method.getName()) ? Store.of(method.getName(), arguments) : null;
        if (store == null) {
            Object result = sendAsItIs(method, arguments);
            intent.noteWrite(server, key, false);
            return result;
        }
        return instead(
                intent,
                attempt(() -> intent.set(server, key, store.value(), store.ttl())),
                true,
                method,
                arguments,
                () -> intent.noteWrite(server, key, true));
    }

    @SuppressWarnings("unchecked")
    private Object setAll(ByHand intent, Method method, Object[] arguments) {
        Map<byte[], byte[]> values = (Map<byte[], byte[]>) arguments[0];
        return instead(
                intent,
                attempt(() -> values.isEmpty() ? null : intent.setAll(server, values)),
                true,
                method,
                arguments,
                () -> values.keySet().forEach(key -> intent.noteWrite(server, Keys.textOf(key), true)));
    }

    /** Gives {@code result} if {@code own} takes the write's place. Otherwise it is sent, and {@code note} runs. */
    private Object instead(
            Intent intent, CompletableFuture<?> own, Object result, Method method, Object[] arguments, Runnable note) {
        if (own != null && !intent.mayBlock()) {
            long sinceNanos = startedNanos;
            intent.addPending(own.thenRun(() -> {})
                    .exceptionallyAsync(
                            error -> {
                                server.checkAfter(error, sinceNanos);
                                try (RedisConnection another = factory.getConnection()) {
                                    Reflection.call(another, method, arguments);
                                    return null;
                                }
                            },
                            Waits.WORKERS));
            return result;
        }
        if (succeeds(own)) {
            return result;
        }
        Object reply = sendAsItIs(method, arguments);
        note.run();
        return reply;
    }

    private Object list(Intent intent, String pattern, Method method, Object[] arguments) {
        boolean isScan = method.getReturnType() == Cursor.class;
        CompletableFuture<?> own = attempt(() -> intent.clear(server, pattern));
        if (own != null && !intent.mayBlock()) {
            intent.addPending(own.exceptionally(error -> {
                throw new RedisConnectionFailureException("Could not clear a cache", Futures.cause(error));
            }));
        }
        if (own != null && (!intent.mayBlock() || succeeds(own))) {
            return isScan ? Cursors.empty() : Set.of();
        }
        CompletableFuture<?> begun = attempt(() -> intent.beginListing(server, pattern));
        succeeds(begun);
        Object listed = passOn(method, arguments);
        if (listed instanceof Collection<?> keys) {
            intent.noteListed(keys.size());
        }
        return begun != null && isScan ? Cursors.counted((Cursor<?>) listed, () -> intent.noteListed(1)) : listed;
    }
}
