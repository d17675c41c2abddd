package cacheguard.internal.client;

import cacheguard.Delivery;
import cacheguard.Gate;
import cacheguard.OutageException;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Log;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;

/** Keeps a gate built, and asks it. */
public final class GateKeeper implements Gate {
    private static final double ERROR_RATE = 0.01;
    private static final long CHECK_MS = 1000;
    /** A build reads every id, so one that keeps failing is tried less and less often. */
    private static final long LONGEST_PAUSE_MS = 300_000;

    private static final long CLAIM_MS = 10_000;
    private static final int IDS_A_COMMAND = 1000;

    private final Client client;
    private final String name;
    private final long capacity;
    private final IdLister lister;
    private final AtomicInteger unsentAdds = new AtomicInteger();
    private volatile boolean isClosed;

    public GateKeeper(Client client, String name, long capacity, IdLister lister) {
        if (capacity < 1) {
            throw new IllegalArgumentException("expectedIds must be at least 1");
        }
        this.client = client;
        this.name = Objects.requireNonNull(name, "name");
        this.capacity = capacity;
        this.lister = Objects.requireNonNull(lister, "lister");
        client.threads.execute(() -> keepBuilt(CHECK_MS));
    }

    @Override
    public String name() {
        return name;
    }

    @Override
    public boolean isReady() {
        return Futures.join(client.router.send(Request.on("CACHE.BF.ISREADY", name)))
                .get(0)
                .equals(1L);
    }

    @Override
    public void add(String id) {
        if (addAgain(id) == Delivery.QUEUED) {
            throw new OutageException("Redis is down or takes no writes, so the gate " + name + " lacks an id", null);
        }
    }

    @Override
    public Delivery addAgain(String id) {
        Delivery delivery = Futures.join(client.outbox.post(new Add(this, id)));
        if (delivery == Delivery.QUEUED) {
            unsentAdds.incrementAndGet();
        }
        return delivery;
    }

    @Override
    public <T> T around(String id, Supplier<T> transaction) {
        add(id);
        try {
            return transaction.get();
        } finally {
            addAgain(id);
        }
    }

    private record Add(GateKeeper gate, String id) implements Outbox.Letter {
        @Override
        public CompletableFuture<?> send() {
            return gate.client.router.send(gate.insert(List.of(id)));
        }

        @Override
        public boolean outdates(String key, Primary node) {
            return false;
        }
    }

    /** False while an id may be missing from it because Redis was down. */
    public boolean isCurrent() {
        int unsent = unsentAdds.get();
        return unsent == 0 || client.outbox.size() == 0 && unsentAdds.compareAndSet(unsent, 0);
    }

    public CompletableFuture<Boolean> rulesOut(String id) {
        if (!isCurrent()) {
            return CompletableFuture.completedFuture(false);
        }
        return client.router
                .send(Request.on("CACHE.GATE", name).with(id))
                .thenApply(reply -> Request.text(reply.get(0)).equals("absent"));
    }

    private Request insert(List<String> ids) {
        return Request.on("CACHE.BF.INSERT", name)
                .with("CAPACITY", capacity, "ERROR", ERROR_RATE, "ITEMS")
                .withAll(ids);
    }

    private void keepBuilt(long lastPauseMs) {
        long pauseMs = CHECK_MS;
        try {
            buildIfFirst();
        } catch (OutageException down) {
            pauseMs = lastPauseMs;
        } catch (Exception error) {
            Log.warn("Could not build the gate " + name + ", so it passes every id", error);
            pauseMs = Math.min(2 * lastPauseMs, LONGEST_PAUSE_MS);
        }
        long next = pauseMs;
        client.threads.after(next, () -> {
            if (!isClosed) {
                client.threads.execute(() -> keepBuilt(next));
            }
        });
    }

    private void buildIfFirst() throws Exception {
        Request claim =
                Request.on("CACHE.BF.BUILD", name).with("CAPACITY", capacity, "ERROR", ERROR_RATE, "CLAIM", CLAIM_MS);
        Object token = Futures.join(client.router.send(claim)).get(0);
        if (token == null) {
            return;
        }
        Future<?> renewer = client.threads.every(CLAIM_MS / 3, () -> keepClaim(token, CLAIM_MS));
        try {
            build(token);
        } finally {
            renewer.cancel(false);
            keepClaim(token, 0);
        }
    }

    /** If it fails, another process may build too. */
    private void keepClaim(Object token, long ms) {
        client.router.send(Request.on("CACHE.BF.BUILD", name).with("CLAIM", ms, "TOKEN", token));
    }

    private void build(Object token) throws Exception {
        Router router = client.router;
        List<String> ids = new ArrayList<>();
        Runnable flush = () -> {
            Futures.join(router.send(insert(ids)));
            ids.clear();
        };
        lister.list(id -> {
            ids.add(id);
            if (ids.size() == IDS_A_COMMAND) {
                flush.run();
            }
        });
        if (!ids.isEmpty()) {
            flush.run();
        }
        // If it is refused, an add may have been lost, and the next check builds again.
        Futures.join(router.send(Request.on("CACHE.BF.READY", name).with("TOKEN", token)));
    }

    @Override
    public void close() {
        isClosed = true;
    }
}
