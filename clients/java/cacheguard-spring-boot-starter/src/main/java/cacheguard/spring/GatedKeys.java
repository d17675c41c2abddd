package cacheguard.spring;

import static java.lang.System.Logger.Level.WARNING;

/** Finds the ids in the keys of a cache that has a gate. */
final class GatedKeys {
    private final StockFormat format;
    private final String prefix;
    private volatile boolean prefixVaries;

    GatedKeys(StockFormat format) {
        this.format = format;
        prefix = format.prefix();
    }

    String prefix() {
        return prefix;
    }

    /** On the caller's thread, before each read. A tenant that follows the prefix would be taken for part of an id. */
    void checkPrefix() {
        if (!prefixVaries && !format.prefix().equals(prefix)) {
            prefixVaries = true;
            System.getLogger("cacheguard")
                    .log(WARNING, "The gate of " + prefix + " passes every id, since its cache's prefix varies");
        }
    }

    String idOf(String key) {
        return !prefixVaries && key.startsWith(prefix) ? key.substring(prefix.length()) : null;
    }
}
