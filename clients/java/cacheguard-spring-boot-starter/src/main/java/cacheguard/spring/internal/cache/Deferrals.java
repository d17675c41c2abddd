package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.work.ThreadTransactions;
import java.util.ArrayList;
import java.util.List;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Takes over the writes that Spring's transaction-aware decorator puts off, wherever in a cache it is. */
final class Deferrals {
    private Deferrals() {}

    /** Whether the cache would put a write off now. */
    static boolean apply(Protection cache) {
        return cache.layers.defers() && cache.isOn() && ThreadTransactions.current() != null;
    }

    /** Runs {@code write}, and gives what it has put off until the commit, which now nobody else will run. */
    static List<Runnable> of(Protection cache, Runnable write) {
        if (!apply(cache)) {
            write.run();
            return List.of();
        }
        List<TransactionSynchronization> others = new ArrayList<>(replaceWith(List.of()));
        List<Runnable> deferred = new ArrayList<>();
        try {
            write.run();
        } finally {
            for (TransactionSynchronization each : TransactionSynchronizationManager.getSynchronizations()) {
                if (each.getClass().getName().startsWith(Layers.DEFERRING)) {
                    deferred.add(each::afterCommit);
                } else {
                    others.add(each);
                }
            }
            replaceWith(others);
        }
        return deferred;
    }

    private static List<TransactionSynchronization> replaceWith(List<TransactionSynchronization> next) {
        List<TransactionSynchronization> before = TransactionSynchronizationManager.getSynchronizations();
        TransactionSynchronizationManager.clearSynchronization();
        TransactionSynchronizationManager.initSynchronization();
        next.forEach(TransactionSynchronizationManager::registerSynchronization);
        return before;
    }

    /** Runs {@code write} now, all of it. */
    static void skip(Protection cache, Runnable write) {
        of(cache, write).forEach(each -> skip(cache, each));
    }
}
