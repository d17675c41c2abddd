package cacheguard.spring;

import cacheguard.spring.internal.cache.Call;
import java.util.Collection;
import java.util.List;
import java.util.function.Consumer;

/**
 * Tags the result of the {@code @Cacheable} or {@code @CachePut} method that is running. {@link TagEvictions} evicts by
 * tag.
 */
public final class CacheTags {
    private CacheTags() {}

    /**
     * Outside such a method, it does nothing.
     *
     * @throws IllegalStateException if the method has a Redis cache that is not protected, and so stores no tags
     */
    public static void add(String... tags) {
        current().accept(List.of(tags));
    }

    /** For a method that learns its tags later, on another thread: take this first, and give it the tags then. */
    public static Consumer<Collection<String>> current() {
        Call call = Call.running();
        return call == null ? tags -> {} : call::addTags;
    }
}
