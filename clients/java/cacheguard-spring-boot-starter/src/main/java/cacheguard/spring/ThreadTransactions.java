package cacheguard.spring;

import java.util.Optional;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Follows a transaction that is bound to a thread. */
final class ThreadTransactions implements TransactionSynchronization {
    /** A transaction that begins within a cached method is over before Spring stores the result. */
    static final TransactionExecutionListener WITHIN_METHODS = new TransactionExecutionListener() {
        @Override
        public void afterBegin(TransactionExecution execution, Throwable failure) {
            Call call = Call.running();
            if (call != null && failure == null && execution.isNewTransaction() && !execution.isReadOnly()) {
                Optional.ofNullable(current()).ifPresent(call::hasBegun);
            }
        }

        /** One that throws gives the method no row, but one that is only marked for rollback does. */
        @Override
        public void beforeRollback(TransactionExecution execution) {
            Call call = Call.running();
            if (call != null && execution.isRollbackOnly() && !execution.isReadOnly()) {
                call.distrustResult();
            }
        }
    };

    private final Transaction transaction =
            new Transaction(TransactionSynchronizationManager.isCurrentTransactionReadOnly());

    private ThreadTransactions() {}

    /** Null outside a transaction. */
    static Transaction current() {
        if (!TransactionSynchronizationManager.isSynchronizationActive()
                || !TransactionSynchronizationManager.isActualTransactionActive()) {
            return null;
        }
        Transaction known = (Transaction) TransactionSynchronizationManager.getResource(Transaction.class);
        if (known != null) {
            return known;
        }
        ThreadTransactions follower = new ThreadTransactions();
        TransactionSynchronizationManager.registerSynchronization(follower);
        follower.resume();
        return follower.transaction;
    }

    @Override
    public void savepointRollback(Object savepoint) {
        transaction.doubtAll();
    }

    @Override
    public void suspend() {
        TransactionSynchronizationManager.unbindResourceIfPossible(Transaction.class);
        transaction.suspend();
    }

    @Override
    public void resume() {
        TransactionSynchronizationManager.bindResource(Transaction.class, transaction);
    }

    /** Before the application's own listeners, which may read what was evicted. */
    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    /**
     * By now the application's own {@code beforeCommit} has made its puts too. If that is what registered this, nothing
     * tells a commit from a rollback, so it prepares for both.
     */
    @Override
    public void beforeCompletion() {
        transaction.prepare().join();
    }

    @Override
    public void afterCommit() {
        transaction.end(true);
    }

    @Override
    public void afterCompletion(int outcome) {
        TransactionSynchronizationManager.unbindResourceIfPossible(Transaction.class);
        transaction.end(outcome == STATUS_COMMITTED);
    }
}
