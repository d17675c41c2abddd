package cacheguard;

import java.util.Map;

/**
 * The result of reading several keys. A key that is in neither map has no row.
 *
 * @param rows by key, in the order that they were asked for
 * @param unavailable the keys that were refused
 * @param <V> the type of the values
 */
public record Page<V>(Map<String, V> rows, Map<String, UnavailableException> unavailable) {}
