package cacheguard.internal.cache;

import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Request;

/**
 * A value that is to be stored at a commit.
 *
 * @param isExact whether it gets no jitter
 * @param insists whether it is stored though another writer has overlapped it, since it may be a code
 */
public record Put(Storage<?> cache, Reply row, Life life, boolean isExact, boolean insists) {
    Request writeTo(String key) {
        return cache.writeOf(key, row.value(), life.left(), isExact, row.tags());
    }
}
