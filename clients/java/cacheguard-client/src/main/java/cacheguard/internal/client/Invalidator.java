package cacheguard.internal.client;

import cacheguard.Delivery;
import cacheguard.Invalidation;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** Invalidates keys, tags and prefixes, in Redis and in this process's local levels. */
public final class Invalidator {
    private final Router router;
    private final Executor threads;
    private final Outbox outbox;
    private final Repeats repeats;
    private final Consumer<String> forgetLocally;

    Invalidator(Router router, Executor threads, Outbox outbox, Repeats repeats, Consumer<String> forgetLocally) {
        this.router = router;
        this.threads = threads;
        this.outbox = outbox;
        this.repeats = repeats;
        this.forgetLocally = forgetLocally;
    }

    public CompletableFuture<Delivery> keys(Collection<String> keys, Invalidation options) {
        return slowest(keys.stream()
                .map(key -> post(new OfKey(router, key, options), key))
                .toList());
    }

    /** For cached rows, whose invalidation unlike a lock's release is safe to repeat. */
    public CompletableFuture<Delivery> declare(Collection<String> keys, Invalidation options) {
        return slowest(keys.stream()
                .map(key -> declare(key, key, () -> new OfKey(router, key, options)))
                .toList());
    }

    private CompletableFuture<Delivery> declare(Object name, String key, Supplier<Outbox.Letter> letter) {
        return post(letter.get(), key).whenComplete((delivery, error) -> {
            if (delivery == Delivery.SENT) {
                repeats.note(name, () -> post(letter.get(), key));
            }
        });
    }

    /** After a put. */
    public void dropRepeat(String key) {
        repeats.drop(key);
    }

    public static CompletableFuture<Delivery> slowest(List<CompletableFuture<Delivery>> deliveries) {
        return Futures.all(deliveries)
                .thenApply(all -> all.contains(Delivery.QUEUED) ? Delivery.QUEUED : Delivery.SENT);
    }

    public CompletableFuture<Delivery> changed(String key, byte[] token, boolean keeps) {
        return post(new Changed(router, key, token, keeps), key);
    }

    /** The local levels don't know their values' tags, so they forget everything. */
    public CompletableFuture<Delivery> tag(String tag, Invalidation options) {
        Checks.tag(tag);
        Function<Primary, CompletableFuture<?>> send = node -> router.sendTo(
                node, Terms.of(options, Request.keyless("CACHE.INVALIDATETAG").with(tag)));
        Object identity = List.of(tag, options);
        return declare(identity, null, () -> new OfEveryNode(router, identity, "", send));
    }

    public CompletableFuture<Delivery> prefix(String prefix, Invalidation options) {
        if (prefix.isEmpty()) {
            throw new IllegalArgumentException("the prefix is empty, which would remove every key");
        }
        String pattern = prefix.replaceAll("[\\\\*?\\[\\]]", "\\\\$0") + "*";
        Sweep sweep = new Sweep(pattern, prefix, options, Set.of());
        return declare(sweep, null, () -> letterOf(sweep));
    }

    /** For a framework's clear, once. */
    public CompletableFuture<Delivery> sweep(Sweep sweep) {
        return post(letterOf(sweep), null);
    }

    /** For one that the framework has carried out itself. */
    public void repeatAfterFailover(Sweep sweep) {
        repeats.note(sweep, () -> sweep(sweep));
    }

    /** Before a framework lists the keys that it will delete. */
    public CompletableFuture<?> voidMissing(Sweep sweep) {
        return new OfEveryNode(router, sweep, sweep.prefix(), node -> router.sendTo(node, sweep.voiding())).send();
    }

    private Outbox.Letter letterOf(Sweep sweep) {
        return new ScanOfEveryNode(router, threads, sweep);
    }

    /** A value that can't be written leaves an old one, which must go when Redis is back. */
    public CompletableFuture<Delivery> overwrite(String key, Request write) {
        dropRepeat(key);
        return router.send(write)
                .handle((reply, error) -> error == null
                        ? Delivery.SENT
                        : outbox.keep(new OfKey(router, key, Invalidation.HARD), Futures.cause(error)))
                .whenComplete((delivery, error) -> forgetLocally.accept(key));
    }

    private CompletableFuture<Delivery> post(Outbox.Letter letter, String key) {
        // Afterwards, since a read that was under way could otherwise bring the old value back.
        return outbox.post(letter).whenComplete((delivery, error) -> forgetLocally.accept(key));
    }

    private record OfKey(Router router, String key, Invalidation options) implements Outbox.Letter {
        @Override
        public CompletableFuture<?> send() {
            return router.send(Terms.of(options, Request.on("CACHE.INVALIDATE", key)));
        }

        @Override
        public boolean outdates(String other, Primary node) {
            return key.equals(other);
        }
    }

    private record Changed(Router router, String key, byte[] token, boolean keeps) implements Outbox.Letter {
        @Override
        public CompletableFuture<?> send() {
            return router.send(
                    Request.on("CACHE.CHANGED", key).with(token).withAll(keeps ? List.of("KEEP") : List.of()));
        }

        @Override
        public boolean outdates(String other, Primary node) {
            return key.equals(other);
        }
    }
}
