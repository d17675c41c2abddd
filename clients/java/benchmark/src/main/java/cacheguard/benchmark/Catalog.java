package cacheguard.benchmark;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;

/** A service on PostgreSQL. A row is its version, which each write raises. */
class Catalog {
    static final Duration TTL = Duration.ofHours(1);

    private final JdbcTemplate database;
    private final StringRedisTemplate redis;
    private final AtomicLong queries;

    Catalog(JdbcTemplate database, StringRedisTemplate redis, AtomicLong queries) {
        this.database = database;
        this.redis = redis;
        this.queries = queries;
    }

    private String query(int id) {
        queries.incrementAndGet();
        return database.queryForObject("select version from item, pg_sleep(0.01) where id = ?", String.class, id);
    }

    private String update(int id) {
        return database.queryForObject(
                "update item set version = version + 1 where id = ? returning version", String.class, id);
    }

    @Cacheable("items")
    public String read(int id) {
        return query(id);
    }

    @Transactional
    @CacheEvict("items")
    public void write(int id) {
        update(id);
    }

    public String readByHand(int id) {
        String row = redis.opsForValue().get("item:" + id);
        if (row == null) {
            row = query(id);
            redis.opsForValue().set("item:" + id, row, TTL);
        }
        return row;
    }

    @Transactional
    public void writeByHand(int id) {
        update(id);
        redis.delete("item:" + id);
    }
}
