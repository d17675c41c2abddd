package cacheguard.spring.internal.work;

import org.springframework.core.Ordered;
import org.springframework.transaction.reactive.TransactionContext;
import org.springframework.transaction.reactive.TransactionSynchronization;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import reactor.core.publisher.Mono;
import reactor.util.context.ContextView;

/** Follows a transaction that is bound to a subscriber's context. */
public final class ReactiveTransactions implements TransactionSynchronization, Ordered {
    private final Transaction transaction;

    private ReactiveTransactions(Transaction transaction) {
        this.transaction = transaction;
    }

    /** Null outside a transaction. */
    public static Transaction in(ContextView context) {
        TransactionContext state = context.getOrDefault(TransactionContext.class, null);
        if (state == null) {
            return null;
        }
        TransactionSynchronizationManager manager = new TransactionSynchronizationManager(state);
        // One transaction can subscribe to several calls at once.
        synchronized (state) {
            if (!manager.isSynchronizationActive() || !manager.isActualTransactionActive()) {
                return null;
            }
            for (TransactionSynchronization each : state.getSynchronizations()) {
                if (each instanceof ReactiveTransactions known) {
                    return known.transaction;
                }
            }
            Transaction fresh = new Transaction(manager.isCurrentTransactionReadOnly());
            manager.registerSynchronization(new ReactiveTransactions(fresh));
            return fresh;
        }
    }

    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    @Override
    public Mono<Void> suspend() {
        return Mono.fromRunnable(transaction.unit::releaseWaiters);
    }

    @Override
    public Mono<Void> afterCommit() {
        return end(true);
    }

    @Override
    public Mono<Void> afterCompletion(int outcome) {
        return end(outcome == STATUS_COMMITTED);
    }

    private Mono<Void> end(boolean commits) {
        return Mono.fromFuture(() -> Waits.offItsThread(transaction.end(commits)), true);
    }
}
