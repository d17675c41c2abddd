package cacheguard.spring;

import cacheguard.UnavailableException;
import cacheguard.internal.cache.Lookup;
import cacheguard.internal.cache.Ask;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.Load;
import cacheguard.internal.cache.CallingThread;
import cacheguard.internal.transport.Futures;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;

/** The first half of a read, for integrations that run the query themselves. They must end any {@link Load}. */
record Lookups<V>(CacheCore<V> core) {
    public Lookup<V> lookUp(String key) {
        Lookup<V> local = core.findLocally(key);
        if (local != null) {
            return local;
        }
        CompletableFuture<Lookup<V>> result = new CompletableFuture<>();
        Ask ask = core.reader.start(core.ask(key, result));
        Lookup<V> hit = core.awaitHit(ask);
        if (hit != null) {
            return hit;
        }
        CallingThread thread = new CallingThread(core.client.threads);
        return thread.await(lookUp(ask, result, thread));
    }

    /** As {@link #lookUp}, without blocking. */
    public CompletableFuture<Lookup<V>> lookUpAsync(String key) {
        Lookup<V> local = core.findLocally(key);
        return local != null ? CompletableFuture.completedFuture(local) : Futures.attempt(() -> lookUpAsync(key, true));
    }

    /**
     * As {@link #lookUpAsync}, but it never waits, and a refusal is a miss without a load. It is for a caller that
     * holds another lease for the same query, and so could wait for someone who waits for it.
     */
    public CompletableFuture<Lookup<V>> tryLookUpAsync(String key) {
        return Futures.attempt(() -> lookUpAsync(key, false)).exceptionally(Lookups::missIfRefused);
    }

    /** As {@link #tryLookUpAsync}, but it blocks, and so decodes on this thread. */
    public Lookup<V> tryLookUp(String key) {
        CompletableFuture<Lookup<V>> result = new CompletableFuture<>();
        CallingThread thread = new CallingThread(core.client.threads);
        try {
            return thread.await(lookUp(core.ask(key, result).onlyTrying(), result, thread));
        } catch (UnavailableException refusal) {
            return Lookup.miss();
        }
    }

    private static <V> Lookup<V> missIfRefused(Throwable error) {
        if (Futures.cause(error) instanceof UnavailableException) {
            return Lookup.miss();
        }
        throw Futures.rethrow(error);
    }

    private CompletableFuture<Lookup<V>> lookUpAsync(String key, boolean waits) {
        CompletableFuture<Lookup<V>> result = new CompletableFuture<>();
        Ask ask = core.ask(key, result);
        return lookUp(waits ? ask : ask.onlyTrying(), result, core.client.threads);
    }

    private CompletableFuture<Lookup<V>> lookUp(Ask ask, CompletableFuture<Lookup<V>> result, Executor executor) {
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
