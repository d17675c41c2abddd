package cacheguard.internal.cache;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * One caller's request for one key.
 *
 * @param context what it has from its caller's thread
 * @param deadlineNanos when it stops waiting
 * @param group the batch that it is part of, or null
 * @param discard the key's value, if it can't be decoded and is to be loaded again
 * @param sent the reply to its first question, if that is already on its way
 */
public record Ask(
        String key,
        Context context,
        Patience patience,
        long deadlineNanos,
        String group,
        byte[] discard,
        CompletableFuture<List<Object>> sent) {
    /**
     * Each but {@code call} may be null.
     *
     * @param parent the load within which it asks
     * @param caller who asks
     * @param call completes when the caller is done or has given up
     */
    public record Context(Load<?> parent, Unit unit, RequestScope scope, String caller, CompletableFuture<?> call) {}

    /** False within a load, which needs a value's tags, and where a transaction knows better. */
    public static boolean takesAnyHit(Load<?> parent, Unit unit) {
        return parent == null && (unit == null || unit.seesTheCache());
    }

    Load<?> parent() {
        return context.parent;
    }

    Unit unit() {
        return context.unit;
    }

    /** For {@code PARENT}, or null. */
    byte[] parentToken() {
        byte[] token = Load.tokenOf(parent());
        return token == null && unit() != null ? unit().heldToken() : token;
    }

    Ask until(long deadline) {
        return new Ask(key, context, patience, deadline, group, discard, sent);
    }

    public Ask onlyTrying() {
        return new Ask(key, context, Patience.ONLY_TRYING, System.nanoTime(), group, discard, sent);
    }

    /** As a connection's holder waits, unless it mustn't wait at all. */
    Ask briefly() {
        Patience brief = patience.totalNanos() == 0 ? patience : Patience.HOLDING_A_CONNECTION;
        return new Ask(key, context, brief, System.nanoTime() + brief.totalNanos(), group, discard, sent);
    }

    Ask inGroup(String id) {
        return new Ask(key, context, patience, deadlineNanos, id, discard, sent);
    }

    public Ask discarding(byte[] value) {
        return new Ask(key, context, patience, deadlineNanos, group, value, null);
    }

    Ask sentAs(CompletableFuture<List<Object>> reply) {
        return new Ask(key, context, patience, deadlineNanos, group, discard, reply);
    }
}
