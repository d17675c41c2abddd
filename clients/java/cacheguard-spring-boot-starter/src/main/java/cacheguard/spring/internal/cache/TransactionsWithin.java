package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.work.ThreadTransactions;
import cacheguard.spring.internal.work.Transaction;
import cacheguard.spring.internal.work.Waits;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;

/** Follows each transaction from its beginning, and tells a cached method's call of those that begin within it. */
public final class TransactionsWithin implements TransactionExecutionListener {
    private static Stream<Writes> enclosingWrites(Transaction transaction) {
        return Stream.iterate(Call.running(), Objects::nonNull, Call::outer)
                .filter(call -> transaction != null && call.unit() != transaction.unit)
                .map(call -> call.writes)
                .filter(Objects::nonNull);
    }

    private static boolean isOwnAndWrites(TransactionExecution execution) {
        return execution.isNewTransaction() && !execution.isReadOnly() && Call.running() != null;
    }

    @Override
    public void afterBegin(TransactionExecution execution, Throwable failure) {
        Transaction transaction = failure == null ? ThreadTransactions.current() : null;
        if (transaction != null && execution.isNested()) {
            transaction.noteSavepoint(execution);
        }
        if (isOwnAndWrites(execution)) {
            // What the method writes by hand goes on another connection, and must come after these evictions.
            enclosingWrites(transaction)
                    .forEach(writes ->
                            Waits.brieflyFor(writes.hasBegun(transaction.unit)).join());
        }
    }

    @Override
    public void beforeCommit(TransactionExecution execution) {
        if (isOwnAndWrites(execution)) {
            Transaction transaction = ThreadTransactions.current();
            enclosingWrites(transaction)
                    .forEach(writes -> writes.announce(transaction.unit).join());
        }
    }

    /** One that throws gives the method no row, but one that is only marked for rollback does. */
    @Override
    public void beforeRollback(TransactionExecution execution) {
        Call call = Call.running();
        if (call != null && execution.isRollbackOnly() && !execution.isReadOnly()) {
            call.distrustResult();
        }
        if (execution.isNested()) {
            Optional.ofNullable(ThreadTransactions.current()).ifPresent(it -> it.rolledBackTo(execution));
        }
    }
}
