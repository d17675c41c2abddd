package cacheguard.spring.internal.redis;

import cacheguard.internal.transport.Keys;
import cacheguard.spring.internal.proxy.Overlay;
import cacheguard.spring.internal.work.Waits;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.springframework.data.redis.connection.ReactiveRedisConnection;
import org.springframework.data.redis.core.ScanOptions;
import org.springframework.util.function.SingletonSupplier;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/**
 * A reactive connection that a cache has opened, for a future's read or, since Spring Data 4, for any write. It keeps
 * the intent that was open then, since its commands may follow on other threads.
 */
final class ReactiveOverlay extends Overlay {
    private static final Classes CLASSES = new Classes(Set.of("stringCommands", "keyCommands", "closeLater", "close"));
    private static final Classes COMMANDS = new Classes(
            Set.of("get", "getEx", "set", "setEX", "pSetEX", "del", "unlink", "mDel", "mUnlink", "keys", "scan"));

    private final Server server;
    private final Intent intent;
    private final SingletonSupplier<ReactiveRedisConnection> real;
    /** Completes once nothing is worth waiting for. */
    private final CompletableFuture<Void> done = new CompletableFuture<>();

    private volatile boolean isOpen;

    ReactiveOverlay(Server server, Intent intent, Supplier<ReactiveRedisConnection> connector) {
        this.server = server;
        this.intent = intent;
        real = SingletonSupplier.of(connector);
        intent.addPending(done);
    }

    Object face(Class<?> type) {
        return makeFace(CLASSES, type);
    }

    @Override
    public ReactiveRedisConnection loadObject() {
        ReactiveRedisConnection connection = real.obtain();
        isOpen = true;
        return connection;
    }

    @Override
    protected Object take(Object self, Method method, Object[] arguments) {
        return switch (method.getName()) {
            case "stringCommands", "keyCommands" -> new Commands(method).face();
            case "closeLater", "close" -> {
                done.complete(null);
                yield isOpen ? passOn(method) : Mono.empty();
            }
            default -> passOn(method, arguments);
        };
    }

    private final class Commands extends Overlay {
        private final Method getter;

        Commands(Method getter) {
            this.getter = getter;
        }

        Object face() {
            return makeFace(COMMANDS, getter.getReturnType());
        }

        @Override
        public Object loadObject() {
            return ReactiveOverlay.this.passOn(getter);
        }

        @Override
        protected Object take(Object self, Method method, Object[] arguments) {
            Object first = arguments.length == 0 ? null : arguments[0];
            Flux<Object> stock = Flux.defer(() -> Flux.<Object>from((Publisher<?>) passOn(method, arguments)));
            if (first instanceof ScanOptions options && options.getBytePattern() != null) {
                return list(Keys.textOf(options.getBytePattern()), Flux.empty(), stock);
            }
            if (!(first instanceof ByteBuffer || first instanceof List)) {
                return passOn(method, arguments);
            }
            List<String> keys = (first instanceof List<?> all ? all : List.of(first))
                    .stream().map(key -> Keys.textOf(Store.bytesOf(key))).toList();
            return switch (method.getName()) {
                case "get", "getEx" -> Mono.defer(() -> get(keys.get(0), arguments.length > 1, stock.next()));
                case "keys" -> list(keys.get(0), Flux.just(List.of()), stock).next();
                case "set", "setEX", "pSetEX" ->
                    set(keys.get(0), Store.of(method.getName(), arguments), stock)
                            .next();
                default ->
                    delete(keys, stock.doOnNext(count -> intent.noteDelete(server, keys)))
                            .next();
            };
        }
    }

    private Mono<Object> get(String key, boolean touches, Mono<Object> stock) {
        Function<Optional<?>, Mono<Object>> found =
                value -> Mono.justOrEmpty(value.map(it -> ByteBuffer.wrap((byte[]) it)));
        if ((touches || server.readsFromReplicas()) && intent.takesAnyHit(server, key)) {
            return stock.doOnNext(value -> intent.noteHit(server, key, Store.bytesOf(value)))
                    .switchIfEmpty(instead(() -> intent.get(server, key), found, Mono.empty())
                            .next());
        }
        return instead(
                        () -> intent.get(server, key),
                        touches ? found.andThen(it -> it.flatMap(stock::thenReturn)) : found,
                        stock)
                .next();
    }

    private Flux<Object> set(String key, Store store, Flux<Object> stock) {
        return instead(
                () -> store == null ? null : intent.set(server, key, store.value(), store.ttl()),
                own -> Mono.just(true),
                stock.doOnNext(reply -> intent.noteWrite(server, key, store != null)));
    }

    private Flux<Object> delete(List<String> keys, Flux<Object> stock) {
        return instead(
                () -> intent.delete(server, keys),
                own -> Mono.just((long) keys.size()),
                instead(() -> intent.beforeDelete(server, keys), opened -> stock, stock));
    }

    private Flux<Object> list(String pattern, Flux<Object> nothing, Flux<Object> stock) {
        return instead(
                () -> intent.clear(server, pattern),
                own -> nothing,
                instead(() -> intent.beginListing(server, pattern), begun -> stock, stock));
    }

    /** Goes on with {@code then} if the intent's step succeeds, and otherwise with the application's command. */
    private Flux<Object> instead(
            Supplier<CompletableFuture<?>> step,
            Function<Optional<?>, ? extends Publisher<Object>> then,
            Publisher<Object> stock) {
        return Flux.defer(() -> {
            long startedNanos = System.nanoTime();
            CompletableFuture<?> own = step.get();
            if (own == null) {
                return stock;
            }
            CompletableFuture<Publisher<Object>> next =
                    own.thenApply(result -> then.apply(Optional.ofNullable(result)));
            // Opening the application's connection blocks.
            return Mono.fromFuture(
                            Waits.offItsThread(next)
                                    .exceptionallyAsync(
                                            error -> {
                                                done.complete(null);
                                                server.checkAfter(error, startedNanos);
                                                return stock;
                                            },
                                            Waits.WORKERS),
                            true)
                    .flatMapMany(Function.identity());
        });
    }
}
