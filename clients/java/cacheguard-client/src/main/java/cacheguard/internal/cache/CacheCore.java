package cacheguard.internal.cache;

import cacheguard.CacheguardException;
import cacheguard.Codec;
import cacheguard.Delivery;
import cacheguard.ReadStatus;
import cacheguard.SelfReadException;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.LocalLevel;
import cacheguard.internal.client.Reply;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;

/** What the reads and writes of one cache share. Everything here is asynchronous. */
public final class CacheCore<V> {
    public final Client client;
    public final CacheOptions options;
    public final Counters stats;
    public final Storage<V> storage;
    public final Reader<V> reader;

    public CacheCore(Client client, Codec<V> codec, CacheOptions options) {
        this.client = client;
        this.options = options;
        storage = new Storage<>(client, codec, options);
        stats = storage.stats;
        reader = new Reader<>(storage);
    }

    /** On the caller's thread, whose context it takes. */
    public Ask ask(String key, CompletableFuture<?> call) {
        Load<?> parent = Load.running();
        if (parent != null && parent.isLoading(client, Objects.requireNonNull(key, "key"))) {
            throw new SelfReadException(key);
        }
        return ask(
                key,
                new Ask.Context(parent, Unit.current(), RequestScope.current(), options.caller.get(), call),
                false);
    }

    public Ask ask(String key, Ask.Context context, boolean holdsConnection) {
        Patience ofCaller = holdsConnection ? Patience.HOLDING_A_CONNECTION : Patience.PATIENT;
        Patience ofUnit = context.unit() == null ? ofCaller : context.unit().patience(client, key);
        Patience ofScope = context.scope() == null ? ofCaller : context.scope().patience(new Place(client, key));
        Patience patience = (ofScope.totalNanos() < ofUnit.totalNanos() ? ofScope : ofUnit).under(options);
        return new Ask(key, context, patience, System.nanoTime() + patience.totalNanos(), null, null, null);
    }

    /** Null if the reply's value can't be decoded. */
    Lookup<V> tryDecode(String key, Reply reply) {
        try {
            Lookup<V> found = Lookup.found(storage.decode(key, reply.value()));
            stats.countRead(reply.status());
            return found;
        } catch (CacheguardException undecodable) {
            return null;
        }
    }

    /** Null unless the local level has the key. */
    Lookup<V> findLocally(String key) {
        return storage.local == null ? null : findLocally(key, Load.running(), Unit.current());
    }

    @SuppressWarnings("unchecked")
    public Lookup<V> findLocally(String key, Load<?> parent, Unit unit) {
        LocalLevel.Kept kept = storage.local == null ? null : storage.local.get(key);
        if (kept == null || !Ask.takesAnyHit(parent, unit)) {
            return null;
        }
        if (kept.shared != null) {
            stats.countRead(ReadStatus.LOCAL);
            return (Lookup<V>) kept.shared;
        }
        Lookup<V> found = tryDecode(key, kept.reply);
        if (found != null && storage.codec.isPure() && Immutables.includes(found.value())) {
            kept.shared = found;
        }
        return found;
    }

    /**
     * Null unless the answer is a value or null. The steps that a miss needs would make a hit dearer, so this thread
     * waits for the reply itself. Whatever else comes, an interrupt included, is left to {@link #lookUp}.
     */
    public Lookup<V> awaitHit(Ask ask) {
        if (ask.sent() == null) {
            return null;
        }
        try {
            Reply reply = Reply.of(ask.sent().get());
            return reply.isFresh() ? tryDecode(ask.key(), reply) : null;
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
            return null;
        } catch (ExecutionException failure) {
            return null;
        }
    }

    /** Decodes on {@code executor}. */
    public CompletableFuture<Lookup<V>> lookUp(Ask ask, Executor executor) {
        return reader.read(ask)
                .thenComposeAsync(
                        answer -> {
                            if (answer.reply().isRefusal()) {
                                stats.countRead(answer.reply().status());
                                throw answer.reply().refusalOf(ask.key());
                            }
                            Lookup<V> lookup = lookupOf(ask, answer);
                            return lookup != null
                                    ? CompletableFuture.completedFuture(lookup)
                                    : lookUp(ask.discarding(answer.reply().value()), executor);
                        },
                        executor);
    }

    /** For an answer that is no refusal. Null if its value can't be decoded, and is to be discarded. */
    Lookup<V> lookupOf(Ask ask, Answer<V> answer) {
        Load<V> load = answer.load();
        Lookup<V> found = answer.reply().status() == ReadStatus.LEASE ? null : tryDecode(ask.key(), answer.reply());
        if (found != null) {
            if (ask.parent() != null) {
                ask.parent().inherit(answer.reply().tags());
                if (answer.reply().isSuspect()) {
                    ask.parent().distrust();
                }
            }
            return load == null ? found : new Lookup<>(true, found.value(), load);
        }
        if (load == null && ask.discard() == null) {
            return null;
        }
        // If it is undecodable once more, another version of the application keeps writing it.
        stats.countRead(ReadStatus.LEASE);
        return new Lookup<>(
                false,
                null,
                load != null ? load : reader.granted(ask, Reply.NO_LEASE).load());
    }

    /** At once, or with a {@code unit} at its commit. */
    public CompletableFuture<Delivery> put(Unit unit, Timing timing, String key, Put put) {
        return unit == null
                ? client.invalidator.overwrite(key, put.writeTo(key))
                : unit.change(
                        new Place(client, key),
                        timing,
                        options.invalidation.withSoft(Duration.ZERO),
                        options.onOutage,
                        put);
    }
}
