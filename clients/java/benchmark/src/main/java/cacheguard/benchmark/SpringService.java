package cacheguard.benchmark;

import cacheguard.internal.cache.RequestScope;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.data.redis.core.StringRedisTemplate;

/** The cached methods of an application. */
class SpringService {
    private final Database database;
    private final StringRedisTemplate redis;

    SpringService(Database database, StringRedisTemplate redis) {
        this.redis = redis;
        this.database = database;
    }

    @Cacheable("rows")
    public String read(String key) {
        return database.query();
    }

    @Cacheable(cacheNames = "rows", sync = true)
    public String readWithSync(String key) {
        return database.query();
    }

    /** In a scope of its own, as a web request would be. */
    public String readByHand(String key) {
        try (RequestScope request = new RequestScope(() -> false, false)) {
            String row = redis.opsForValue().get(key);
            if (row == null) {
                row = database.query();
                redis.opsForValue().set(key, row);
            }
            return row;
        }
    }

    @CacheEvict("rows")
    public void evict(String key) {}
}
