package cacheguard.spring.internal.cache;

import cacheguard.internal.cache.Ask;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.CallingThread;
import cacheguard.internal.cache.Load;
import cacheguard.internal.cache.Lookup;
import cacheguard.internal.transport.Futures;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;

/** The first half of a read. The call must end any {@link Load} that it gives. */
final class Lookups {
    private Lookups() {}

    /** It is complete at once if the call may block. With a {@code discard}, that value is dropped first. */
    static CompletableFuture<Lookup<byte[]>> lookUp(CacheCore<byte[]> core, Call call, String key, byte[] discard) {
        if (!call.mayBlock()) {
            return call.wanted().thenCompose(now -> call.await(lookUpLater(core, call, key, call.hasLoad())));
        }
        Lookup<byte[]> local = discard == null ? core.findLocally(key, call.newestLoad(), call.unit()) : null;
        if (local != null) {
            return CompletableFuture.completedFuture(local);
        }
        CompletableFuture<Lookup<byte[]>> result = new CompletableFuture<>();
        // A call that has one cache's lease never waits for another's, which could be held by a call that waits for it.
        Ask ask = askOf(core, call, key, call.hasLoad(), result);
        ask = core.reader.start(discard == null ? ask : ask.discarding(discard));
        Lookup<byte[]> hit = core.awaitHit(ask);
        if (hit != null) {
            return CompletableFuture.completedFuture(hit);
        }
        CallingThread thread = new CallingThread(core.client.threads);
        return CompletableFuture.completedFuture(thread.await(finish(core, ask, result, thread)));
    }

    static CompletableFuture<Lookup<byte[]>> lookUpLater(
            CacheCore<byte[]> core, Call call, String key, boolean onlyTries) {
        Lookup<byte[]> local = core.findLocally(key, call.newestLoad(), call.unit());
        CompletableFuture<Lookup<byte[]>> result = new CompletableFuture<>();
        return local != null
                ? CompletableFuture.completedFuture(local)
                : finish(core, askOf(core, call, key, onlyTries, result), result, core.client.threads);
    }

    private static Ask askOf(
            CacheCore<byte[]> core, Call call, String key, boolean onlyTries, CompletableFuture<?> result) {
        Ask ask = core.ask(
                key,
                new Ask.Context(call.newestLoad(), call.unit(), call.scope, null, result),
                call.mayHoldUpALoader());
        return onlyTries ? ask.onlyTrying() : ask;
    }

    private static CompletableFuture<Lookup<byte[]>> finish(
            CacheCore<byte[]> core, Ask ask, CompletableFuture<Lookup<byte[]>> result, Executor executor) {
        core.lookUp(ask, executor).whenComplete((lookup, error) -> {
            if (error != null) {
                executor.execute(() -> result.completeExceptionally(Futures.cause(error)));
            } else if (!result.complete(lookup) && lookup.load() != null) {
                lookup.load().cancel();
            }
        });
        return result;
    }
}
