package cacheguard.benchmark;

import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;

/** The cached methods of an application. */
class SpringService {
    private final Database database;

    SpringService(Database database) {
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

    @CacheEvict("rows")
    public void evict(String key) {}
}
