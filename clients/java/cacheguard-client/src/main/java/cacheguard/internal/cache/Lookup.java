package cacheguard.internal.cache;

/**
 * The first half of a read, for integrations that run the query themselves.
 *
 * @param hasValue whether {@code value} is the key's; with a load, it is an old one
 * @param value null for "no such row"
 * @param load null, unless the caller must now load the key and end this
 * @param <V> the type of the value
 */
public record Lookup<V>(boolean hasValue, V value, Load<V> load) {
    /** No value, and no load. */
    public static <V> Lookup<V> miss() {
        return new Lookup<>(false, null, null);
    }

    /** A value, or with null "no such row". */
    public static <V> Lookup<V> found(V value) {
        return new Lookup<>(true, value, null);
    }
}
