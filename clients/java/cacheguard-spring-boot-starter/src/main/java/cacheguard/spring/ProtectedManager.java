package cacheguard.spring;

/** Marks a {@code RedisCacheManager} whose caches cacheguard protects. */
public interface ProtectedManager {
    /** For this library's own use. */
    ManagerCaches managerCaches();
}
