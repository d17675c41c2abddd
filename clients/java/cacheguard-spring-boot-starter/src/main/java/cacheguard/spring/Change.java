package cacheguard.spring;

import cacheguard.internal.cache.Lookup;
import cacheguard.internal.cache.CacheCore;
import cacheguard.internal.cache.Load;
import cacheguard.internal.transport.Futures;
import cacheguard.spring.StockFormat.Encoded;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** What a transaction is to do to one key. */
sealed interface Change {
    String key();

    /** What the transaction reads meanwhile. It gives null once this says nothing about the key any more. */
    default CompletableFuture<Lookup<Object>> seen() {
        return CompletableFuture.completedFuture(Lookup.miss());
    }

    /** Runs just before the database's commit. */
    default CompletableFuture<?> prepare() {
        return CompletableFuture.completedFuture(null);
    }

    void commit();

    /**
     * Gives up whatever it holds, and gives what is safe to do if its value may be wrong or was not committed. Null is
     * nothing.
     */
    Change doubted();

    private static Lookup<Object> unlessOver(Encoded value) {
        return Encoded.isOver(value.ttlLeft()) ? Lookup.miss() : Lookup.found(value);
    }

    record Eviction(CacheguardCache cache, String key) implements Change {
        @Override
        public void commit() {
            cache.evictNow(key);
        }

        /** The write may have been an inner transaction's, or another store's. */
        @Override
        public Change doubted() {
            return this;
        }
    }

    final class Put implements Change {
        private final CacheguardCache cache;
        private final String key;
        private final Encoded value;
        private final List<String> tags;
        private volatile PendingPut<Object> pending;

        Put(CacheguardCache cache, String key, Encoded value, List<String> tags) {
            this.cache = cache;
            this.key = key;
            this.value = value;
            this.tags = tags;
        }

        @Override
        public String key() {
            return key;
        }

        @Override
        public CompletableFuture<Lookup<Object>> seen() {
            return CompletableFuture.completedFuture(unlessOver(value));
        }

        @Override
        public CompletableFuture<?> prepare() {
            CacheCore<Object> core = cache.guarded().core;
            return core.client.offNetty(PendingPut.prepare(core, key)).thenAccept(prepared -> pending = prepared);
        }

        @Override
        public void commit() {
            Duration ttl = value.ttlLeft();
            if (Encoded.isOver(ttl)) {
                doubted().commit();
            } else if (pending == null) {
                CacheguardCache.translating(
                        () -> Futures.join(cache.guarded().write(key, cache.storable(value), ttl, true, tags)));
            } else {
                pending.complete(cache.storable(value), ttl, tags);
            }
        }

        @Override
        public Change doubted() {
            if (pending != null) {
                pending.cancel();
            }
            return new Eviction(cache, key);
        }
    }

    /** A row that the transaction has loaded. {@code store} ends the load with it. */
    record Fill(Load<Object> load, Encoded value, boolean hasTags, Runnable store) implements Change {
        @Override
        public String key() {
            return load.key();
        }

        /** Only the server knows of another thread's eviction, and of one by tag not even it does before the fill. */
        @Override
        public CompletableFuture<Lookup<Object>> seen() {
            return load.isCurrent()
                    .thenApplyAsync(
                            isCurrent -> !isCurrent ? null : hasTags ? Lookup.miss() : unlessOver(value),
                            AsyncResults.BLOCKING::schedule);
        }

        @Override
        public void commit() {
            store.run();
        }

        @Override
        public Change doubted() {
            load.cancel();
            return null;
        }
    }
}
