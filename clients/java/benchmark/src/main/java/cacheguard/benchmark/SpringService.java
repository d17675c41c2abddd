package cacheguard.benchmark;

import java.util.ArrayList;
import java.util.List;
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

    @Cacheable("lists")
    public List<String> readList(String key) {
        return new ArrayList<>(List.of(database.query()));
    }

    @CacheEvict("rows")
    public void evict(String key) {}
}
