package cacheguard.spring;

import cacheguard.UnavailableException;
import java.util.function.BiFunction;

/**
 * As a bean, gives a cached method's result when its load is shed, denied or too slow. The result is not cached.
 *
 * @param cacheName the cache that it is for
 * @param value gives the result for a cache key; for {@code Optional}, a future or a {@code Mono}, what they would hold
 */
public record CacheFallback(String cacheName, BiFunction<Object, UnavailableException, Object> value) {}
