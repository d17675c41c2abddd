package cacheguard.spring.internal.work;

import cacheguard.internal.cache.RequestScope;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Marks where a request or a task begins and ends. */
public final class Requests {
    private Requests() {}

    /** A transaction binds its connection to the thread, and open-in-view its session. */
    public static boolean holdsConnection() {
        return TransactionSynchronizationManager.isActualTransactionActive()
                || !TransactionSynchronizationManager.getResourceMap().isEmpty();
    }

    static RequestScope beginTask() {
        return new RequestScope(Requests::holdsConnection, true);
    }
}
