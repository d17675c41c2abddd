package cacheguard.spring;

import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Follows a transaction that is bound to a thread. */
final class ThreadTransactions implements TransactionSynchronization {
    /**
     * A transaction that began within a cached method is over before its result is stored. One that throws gives the
     * method no row, but one that is only marked for rollback does.
     */
    static final TransactionExecutionListener WITHIN_METHODS = new TransactionExecutionListener() {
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
    private boolean isCommitting;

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

    @Override
    public void beforeCommit(boolean readOnly) {
        isCommitting = true;
    }

    /** By now the application's own {@code beforeCommit} has made its puts too. */
    @Override
    public void beforeCompletion() {
        if (isCommitting) {
            transaction.prepare().join();
        }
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
