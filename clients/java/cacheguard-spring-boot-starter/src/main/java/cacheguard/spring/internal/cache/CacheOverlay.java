package cacheguard.spring.internal.cache;

import cacheguard.OutageException;
import cacheguard.ReadStatus;
import cacheguard.internal.cache.Timing;
import cacheguard.internal.cache.Unit;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.internal.proxy.Overlay;
import cacheguard.spring.internal.proxy.Reflection;
import cacheguard.spring.internal.redis.ByHand;
import cacheguard.spring.internal.redis.Intent;
import cacheguard.spring.internal.redis.Server;
import cacheguard.spring.internal.redis.Servers;
import cacheguard.spring.internal.work.ThreadTransactions;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.util.ClassUtils;

/**
 * A cache as the application uses it directly. A read with a loader is like a cached method. The rest is like
 * hand-written code, and may be of a lock or a code.
 */
final class CacheOverlay extends Overlay {
    private static final Classes CLASSES = new Classes(
            Set.of("get", "retrieve", "put", "putIfAbsent", "evict", "evictIfPresent", "clear", "invalidate"));

    /** What a transaction-aware cache puts off. */
    private static final Set<String> DEFERRED = Set.of("put", "evict", "clear");

    final Protection protection;
    final Object face;

    private final Cache cache;
    private final Servers servers;

    CacheOverlay(Cache cache, Protection protection, Servers servers) {
        this.cache = cache;
        this.protection = protection;
        this.servers = servers;
        face = makeLastingFace(CLASSES);
    }

    @Override
    public Cache loadObject() {
        return cache;
    }

    @Override
    protected Object take(Object self, Method method, Object[] arguments) {
        Supplier<Object> own = () -> passOn(method, arguments);
        // Under a decorator of the application's, it is the decorator that is being protected.
        if (Intent.open() != null
                || !Modifier.isPublic(method.getModifiers())
                || !protection.server().mayBeOn()) {
            return own.get();
        }
        if (!protection.isBeside()
                && Deferrals.apply(protection)
                && DEFERRED.contains(method.getName())
                && ClassUtils.hasMethod(Cache.class, method.getName(), method.getParameterTypes())) {
            // In its turn among the annotations' writes.
            Call call = new Call(true);
            call.writes = Writes.direct(call);
            Cache view = new CallView(cache, protection, call, false);
            return Reflection.call(
                    view, ClassUtils.getMethod(Cache.class, method.getName(), method.getParameterTypes()), arguments);
        }
        Object second = arguments.length == 2 ? arguments[1] : null;
        return switch (method.getName()) {
            case "get" -> second instanceof Callable<?> loader ? load(arguments[0], loader) : byHand(own);
            case "retrieve" ->
                second instanceof Supplier<?> loader && !protection.isBeside()
                        ? loadLater(arguments[0], loader)
                        : own.get();
            case "putIfAbsent" -> byHand(own);
            case "clear", "invalidate" -> protection.isBeside() ? beside().clear(own) : directly(own);
            case "put" -> protection.isBeside() && second != null ? beside().overwrite(arguments[0], own) : byHand(own);
            default ->
                protection.isBeside() && arguments.length == 1
                        ? beside().evict(arguments[0], own)
                        : protection.hasLag() || protection.loadsInAnOutage() ? directly(own) : byHand(own);
        };
    }

    private BesideView beside() {
        return new BesideView(cache, protection, new Call(true), false);
    }

    private Object load(Object key, Callable<?> loader) {
        Call call = new Call(true);
        try {
            Cache view = protection.isBeside()
                    ? new BesideView(cache, protection, call, true)
                    : new CallView(cache, protection, call, true);
            Object value = view.get(
                    key,
                    () -> call.run(() -> {
                        try {
                            return loader.call();
                        } catch (Exception error) {
                            throw Futures.rethrow(error);
                        }
                    }));
            call.end(null);
            return call.storedResult() == null ? value : call.storedResult().get();
        } catch (RuntimeException | Error error) {
            call.end(error);
            throw error;
        }
    }

    @SuppressWarnings("unchecked")
    private Object loadLater(Object key, Supplier<?> loader) {
        Call call = new Call(false);
        call.want();
        CompletableFuture<Object> value = new CallView(cache, protection, call, true)
                .retrieve(key, () -> (CompletableFuture<Object>) call.run(loader));
        value.whenComplete((result, error) -> call.end(error));
        return value;
    }

    private Object directly(Supplier<Object> write) {
        Unit unit = ThreadTransactions.unitOf(ThreadTransactions.current());
        return new Writing(protection, unit, Writing.Manner.DIRECT, Timing.NOW, false, List.of()).run(write);
    }

    private Object byHand(Supplier<Object> command) {
        if (protection.isBeside()) {
            return command.get();
        }
        Intent intent = new Counting();
        Object result = Intent.within(intent, command);
        intent.awaitPending();
        return result;
    }

    private final class Counting extends ByHand {
        Counting() {
            super(servers);
        }

        @Override
        public boolean goesOnInAnOutage() {
            return protection.loadsInAnOutage();
        }

        @Override
        public void noteHit(Server server, String key, byte[] value) {
            protection.coreOn(server).stats.countRead(value == null ? ReadStatus.MISS : ReadStatus.HIT);
        }

        @Override
        public CompletableFuture<byte[]> get(Server server, String key) {
            return Futures.attempt(() -> CompletableFuture.completedFuture(read(server, key, !protection.hasLoaders)))
                    .exceptionallyCompose(error -> goesOnInAnOutage() && Futures.cause(error) instanceof OutageException
                            ? CompletableFuture.completedFuture(null)
                            : CompletableFuture.failedFuture(error))
                    .thenApply(value -> {
                        noteHit(server, key, value);
                        return value;
                    });
        }

        @Override
        public CompletableFuture<?> set(Server server, String key, byte[] value, Duration ttl) {
            protection.coreOn(server).stats.countWrite();
            return super.set(server, key, value, ttl);
        }
    }
}
