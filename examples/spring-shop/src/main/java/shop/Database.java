package shop;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Repository;

/** The shop's SQL. It counts the queries that a cache could have spared it. */
@Repository
public class Database {
    private static final String COLUMNS = "SELECT id, name, category, price_cents FROM product";

    private final JdbcClient jdbc;
    private final Duration delay;
    private final AtomicLong queries = new AtomicLong();

    Database(JdbcClient jdbc, @Value("${shop.query-delay}") Duration delay) {
        this.jdbc = jdbc;
        this.delay = delay;
    }

    public long queries() {
        return queries.get();
    }

    public List<String> ids() {
        return jdbc.sql("SELECT id FROM product").query(String.class).list();
    }

    public Optional<Product> find(long id) {
        return slowly(jdbc.sql(COLUMNS + " WHERE id = ?")
                .param(id)
                .query(Product.class)
                .optional());
    }

    public List<Product> inCategory(String category) {
        return slowly(jdbc.sql(COLUMNS + " WHERE category = ? ORDER BY id")
                .param(category)
                .query(Product.class)
                .list());
    }

    /** Stands for a database that is further away, and busier. */
    private <T> T slowly(T result) {
        queries.incrementAndGet();
        LockSupport.parkNanos(delay.toNanos());
        return result;
    }

    public boolean setPrice(long id, int cents) {
        return jdbc.sql("UPDATE product SET price_cents = ? WHERE id = ?")
                        .params(cents, id)
                        .update()
                == 1;
    }

    /** From here on, the row refuses the writes of earlier holders of its lock. */
    public boolean claim(long id, long fence) {
        return jdbc.sql("UPDATE product SET fence = ? WHERE id = ? AND fence <= ?")
                        .params(fence, id, fence)
                        .update()
                == 1;
    }

    public int stock(long id) {
        return jdbc.sql("SELECT stock FROM product WHERE id = ?")
                .param(id)
                .query(Integer.class)
                .single();
    }

    public boolean setStock(long id, int stock, long fence) {
        return jdbc.sql("UPDATE product SET stock = ? WHERE id = ? AND fence <= ?")
                        .params(stock, id, fence)
                        .update()
                == 1;
    }
}
