package cacheguard.internal.cache;

import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Request;

/** A value that is to be stored at a commit. An exact one gets no jitter. */
public record Put(CacheCore<?> cache, Reply row, Life life, boolean isExact) {
    Request writeTo(String key) {
        return cache.writeOf(key, row.value(), life.left(), isExact, row.tags());
    }
}
