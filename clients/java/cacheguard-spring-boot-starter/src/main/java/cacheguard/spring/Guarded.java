package cacheguard.spring;

/** Marks a {@code RedisCacheManager} whose caches cacheguard protects. */
public interface Guarded {
    /** For this library's own use. */
    GuardedCaches guardedCaches();
}
