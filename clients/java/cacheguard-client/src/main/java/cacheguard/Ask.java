package cacheguard;

import java.util.concurrent.CompletableFuture;

/**
 * One caller's request for one key.
 *
 * @param parent the load within which it asks, or null
 * @param caller who asks, or null
 * @param deadlineNanos when it stops waiting
 * @param group the batch that it is part of, or null
 * @param call completes when the caller is done or has given up
 */
record Ask(String key, Load<?> parent, String caller, long deadlineNanos, String group, CompletableFuture<?> call) {
    Ask until(long deadline) {
        return new Ask(key, parent, caller, deadline, group, call);
    }

    Ask inGroup(String id) {
        return new Ask(key, parent, caller, deadlineNanos, id, call);
    }
}
