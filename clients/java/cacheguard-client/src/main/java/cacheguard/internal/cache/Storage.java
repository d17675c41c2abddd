package cacheguard.internal.cache;

import cacheguard.Codec;
import cacheguard.CodecException;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.client.LocalLevel;
import cacheguard.internal.transport.Request;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Objects;

/** Where one cache keeps its values, and how they become bytes and commands. */
public final class Storage<V> {
    final Client client;
    final CacheOptions options;
    final Codec<V> codec;
    final Counters stats = new Counters();

    /** Null for none. */
    final LocalLevel local;

    Storage(Client client, Codec<V> codec, CacheOptions options) {
        this.client = client;
        this.codec = codec;
        this.options = options;
        local = options.localEntries == 0
                ? null
                : client.register(new LocalLevel(options.localEntries, options.localMaxAge, options.refresh));
    }

    byte[] encode(String key, V value) {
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
