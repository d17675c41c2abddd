package cacheguard.internal.cache;

import cacheguard.CacheguardException;
import cacheguard.Codec;
import cacheguard.CodecException;
import cacheguard.Delivery;
import cacheguard.ReadStatus;
import cacheguard.SelfReadException;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.LocalLevel;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Request;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;

/** What the reads and writes of one cache share. Everything here is asynchronous. */
public final class CacheCore<V> {
    public final Client client;
    public final CacheOptions options;
    public final Counters stats = new Counters();
    final LocalLevel local;
    public final Reader<V> reader;
    private final Codec<V> codec;

    public CacheCore(Client client, Codec<V> codec, CacheOptions options) {
        this.client = client;
        this.codec = codec;
        this.options = options;
        local = options.localEntries == 0
                ? null
                : client.register(new LocalLevel(options.localEntries, options.localMaxAge, options.refresh));
        reader = new Reader<>(this);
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

    /** False within a load, which needs a value's tags, and where a transaction knows better. */
    public static boolean takesAnyHit(Load<?> parent, Unit unit) {
        return parent == null && (unit == null || unit.seesTheCache());
    }

    public byte[] encode(String key, V value) {
        try {
            return value == null ? null : Objects.requireNonNull(codec.encode(value), "the codec gave null");
        } catch (Exception error) {
            throw new CodecException("The value of " + key + " can't be encoded", error);
        }
    }

    V decode(String key, byte[] bytes) {
        try {
            return bytes == null ? null : codec.decode(bytes);
        } catch (Exception error) {
            throw new CodecException("The value of " + key + " can't be decoded", error);
        }
    }

    /** Null if the reply's value can't be decoded. */
    Lookup<V> tryDecode(String key, Reply reply) {
        try {
            Lookup<V> found = Lookup.found(decode(key, reply.value()));
            stats.countRead(reply.status());
            return found;
        } catch (CacheguardException undecodable) {
            return null;
        }
    }

    /** Null unless the local level has the key. */
    Lookup<V> findLocally(String key) {
        return local == null ? null : findLocally(key, Load.running(), Unit.current());
    }

    @SuppressWarnings("unchecked")
    public Lookup<V> findLocally(String key, Load<?> parent, Unit unit) {
        LocalLevel.Kept kept = local == null ? null : local.get(key);
        if (kept == null || !takesAnyHit(parent, unit)) {
            return null;
        }
        if (kept.shared != null) {
            stats.countRead(ReadStatus.LOCAL);
            return (Lookup<V>) kept.shared;
        }
        Lookup<V> found = tryDecode(key, kept.reply);
        if (found != null && codec.isPure() && Immutables.includes(found.value())) {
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

    /** Null {@code bytes} are "no such row", and a null {@code ttl} is the cache's. */
    Request writeOf(String key, byte[] bytes, Duration ttl, boolean isExact, Collection<String> tags) {
        stats.countWrite();
        Request write = bytes == null
                ? Request.on("CACHE.SETNULL", key)
                : Request.on("CACHE.SETJ", key).with(bytes);
        Duration time = ttl != null ? ttl : bytes == null ? options.nullTtl : options.ttl;
        if (!options.refresh.isZero()) {
            client.brief.note(key, time != null && time.compareTo(options.refresh) <= 0);
        }
        if (time != null) {
            // The server adds its jitter, and a value mustn't outlast the TTL that it was given.
            long ms = Checks.millis(time);
            long spreadMs = isExact ? 0 : Math.min(ms * options.jitterPercent / 100, ms - 1);
            write.with("PX", ms - spreadMs, "JITTER", spreadMs);
            if (bytes != null && !options.stale.isZero()) {
                write.with("STALE", Checks.millis(options.stale));
            }
        } else if (bytes != null) {
            write.with("PERSIST");
        }
        if (!tags.isEmpty()) {
            List<String> copy = List.copyOf(tags);
            write.with("TAGS", copy.size()).withAll(copy);
        }
        return write;
    }
}
