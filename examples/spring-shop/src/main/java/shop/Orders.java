package shop;

import cacheguard.Cacheguard;
import cacheguard.FencedLock;
import java.util.concurrent.TimeUnit;
import org.springframework.stereotype.Service;

@Service
public class Orders {
    private static final int WAIT_SECONDS = 10;

    private final Database database;
    private final Cacheguard redis;

    Orders(Database database, Cacheguard redis) {
        this.database = database;
        this.redis = redis;
    }

    /** Returns whether there was one left to sell. */
    public boolean sellOne(long id) throws InterruptedException {
        FencedLock lock = redis.lock("lock:stock:" + id);
        if (!lock.tryLock(WAIT_SECONDS, TimeUnit.SECONDS)) {
            return false;
        }
        try {
            int stock = database.claim(id, lock.fence()) ? database.stock(id) : 0;
            return stock > 0 && database.setStock(id, stock - 1, lock.fence());
        } finally {
            lock.unlock();
        }
    }
}
