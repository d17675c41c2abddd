package cacheguard;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * One caller's request for one key.
 *
 * @param parent the load within which it asks, or null
 * @param caller who asks, or null
 * @param deadlineNanos when it stops waiting
 * @param group the batch that it is part of, or null
 * @param call completes when the caller is done or has given up
 * @param sent the reply to its first question, if that is already on its way
 */
record Ask(
        String key,
        Load<?> parent,
        String caller,
        long deadlineNanos,
        String group,
        CompletableFuture<?> call,
        CompletableFuture<List<Object>> sent) {
    Ask until(long deadline) {
        return new Ask(key, parent, caller, deadline, group, call, sent);
    }

    Ask inGroup(String id) {
        return new Ask(key, parent, caller, deadlineNanos, id, call, sent);
    }

    Ask sentAs(CompletableFuture<List<Object>> reply) {
        return new Ask(key, parent, caller, deadlineNanos, group, call, reply);
    }
}
