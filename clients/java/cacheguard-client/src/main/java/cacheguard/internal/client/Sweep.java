package cacheguard.internal.client;

import cacheguard.Invalidation;
import cacheguard.internal.transport.Keys;
import cacheguard.internal.transport.Request;
import java.util.Set;

/**
 * The invalidation of every cached value whose key matches a pattern.
 *
 * @param prefix what every such key begins with
 * @param spared keys that stay
 */
public record Sweep(String pattern, String prefix, Invalidation options, Set<String> spared) {
    private static final int LONGEST_PATTERN = 1024;

    public Sweep(String pattern, Invalidation options) {
        this(pattern, pattern.split("[\\\\*?\\[]", 2)[0], options, Set.of());
    }

    public Sweep sparing(Set<String> keys) {
        return new Sweep(pattern, prefix, options, Set.copyOf(keys));
    }

    /** For the keys that are missing now, and about to be filled with an older row. */
    Request voiding() {
        byte[] bytes = Keys.bytesOf(pattern);
        return Request.keyless("CACHE.VOID").with(bytes.length > LONGEST_PATTERN ? "*" : bytes);
    }
}
