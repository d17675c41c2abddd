package cacheguard.spring.internal.work;

import cacheguard.internal.cache.RequestScope;
import cacheguard.internal.cache.Unit;
import java.util.Optional;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Follows a transaction that is bound to a thread. */
public final class ThreadTransactions implements TransactionSynchronization {
    private static final ThreadLocal<ThreadTransactions> CURRENT = new ThreadLocal<>();
    private static final ThreadLocal<ThreadTransactions> SUSPENDED = new ThreadLocal<>();

    private final Transaction transaction =
            new Transaction(TransactionSynchronizationManager.isCurrentTransactionReadOnly());
    /** Outside any request, the transaction is the task. */
    private final RequestScope task = RequestScope.current() == null ? Requests.beginTask() : null;

    private ThreadTransactions interrupted;

    private ThreadTransactions() {}

    /** Null outside a transaction, and after its commit. */
    public static Transaction current() {
        if (!TransactionSynchronizationManager.isActualTransactionActive()
                || !TransactionSynchronizationManager.isSynchronizationActive()) {
            return null;
        }
        ThreadTransactions follower = CURRENT.get();
        if (follower == null) {
            follower = new ThreadTransactions();
            TransactionSynchronizationManager.registerSynchronization(follower);
            follower.interrupted = SUSPENDED.get();
            Optional.ofNullable(follower.interrupted)
                    .map(it -> it.transaction.unit)
                    .ifPresent(follower.transaction.unit::interrupts);
            CURRENT.set(follower);
        }
        return follower.transaction.unit.hasEnded() ? null : follower.transaction;
    }

    /** That of {@code transaction}, or else one that the application has declared. Null for none. */
    public static Unit unitOf(Transaction transaction) {
        return transaction != null ? transaction.unit : Unit.declared();
    }

    @Override
    public void savepoint(Object savepoint) {
        transaction.noteSavepoint(savepoint);
    }

    @Override
    public void savepointRollback(Object savepoint) {
        transaction.rolledBackTo(savepoint);
    }

    @Override
    public void beforeCommit(boolean isReadOnly) {
        Waits.brieflyFor(transaction.unit.beforeCommit()).join();
    }

    @Override
    public void suspend() {
        CURRENT.remove();
        SUSPENDED.set(this);
        transaction.unit.releaseWaiters();
    }

    @Override
    public void resume() {
        CURRENT.set(this);
        SUSPENDED.set(interrupted);
    }

    /** Before the application's own listeners, which may read what was evicted. */
    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    @Override
    public void afterCommit() {
        transaction.endOnItsThread(true);
    }

    @Override
    public void afterCompletion(int outcome) {
        if (outcome == STATUS_UNKNOWN) {
            transaction.unit.mayHaveCommitted();
        }
        try {
            transaction.endOnItsThread(outcome == STATUS_COMMITTED);
        } finally {
            CURRENT.remove();
            Optional.ofNullable(task).ifPresent(RequestScope::close);
        }
    }
}
