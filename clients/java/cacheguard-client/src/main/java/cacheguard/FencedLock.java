package cacheguard;

import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Client;
import cacheguard.internal.transport.Futures;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;

/**
 * A lock across processes, granted in arrival order and renewed while it is held. It belongs to the thread that took
 * it. Its methods throw {@link OutageException} while Redis is down.
 */
public final class FencedLock implements Lock {
    private static final Duration NO_LIMIT = Duration.ofSeconds(Long.MAX_VALUE);
    private static final ThreadLocal<Map<Name, Held>> HELD = ThreadLocal.withInitial(HashMap::new);

    private final Name name;
    private final Duration ttl;
    private final boolean isReentrant;

    private record Name(Client client, String key) {}

    private record Held(LockHold hold, int depth) {}

    FencedLock(Client client, String key, Duration ttl, boolean isReentrant) {
        name = new Name(client, Objects.requireNonNull(key, "name"));
        this.ttl = Checks.positive("ttl", ttl);
        this.isReentrant = isReentrant;
    }

    /** The same lock with another TTL, which is how soon it is freed if its holder dies. */
    public FencedLock withTtl(Duration time) {
        return new FencedLock(name.client, name.key, time, isReentrant);
    }

    /** Takes it for no thread in particular. The result is empty if it wasn't free in time. */
    public CompletableFuture<Optional<LockHold>> acquireAsync(Duration wait) {
        CompletableFuture<LockHold> acquiring = acquire(wait);
        CompletableFuture<Optional<LockHold>> result = new CompletableFuture<>();
        result.whenComplete((hold, error) -> acquiring.cancel(false));
        acquiring.whenCompleteAsync(
                (hold, error) -> {
                    if (error != null) {
                        result.completeExceptionally(error);
                    } else if (!result.complete(Optional.ofNullable(hold)) && hold != null) {
                        hold.releaseAsync();
                    }
                },
                name.client.threads);
        return result;
    }

    private CompletableFuture<LockHold> acquire(Duration wait) {
        return LockHold.acquire(
                name.client.router, name.client.threads, name.key, ttl, Checks.notNegative("wait", wait));
    }

    private boolean reenters() {
        Held held = HELD.get().get(name);
        if (held != null && !isReentrant) {
            throw new IllegalStateException("This thread holds " + name.key + " already; use a re-entrant lock");
        }
        if (held != null && held.hold.isLost()) {
            throw new LockLostException(name.key);
        }
        return held != null && HELD.get().put(name, new Held(held.hold, held.depth + 1)) != null;
    }

    private boolean keep(LockHold hold) {
        if (hold != null) {
            HELD.get().put(name, new Held(hold, 1));
        }
        return hold != null;
    }

    @Override
    public void lock() {
        if (!reenters()) {
            keep(Futures.join(acquire(NO_LIMIT)));
        }
    }

    @Override
    public void lockInterruptibly() throws InterruptedException {
        tryLock(Long.MAX_VALUE, TimeUnit.NANOSECONDS);
    }

    @Override
    public boolean tryLock() {
        return reenters() || keep(Futures.join(acquire(Duration.ZERO)));
    }

    @Override
    public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
        if (reenters()) {
            return true;
        }
        CompletableFuture<LockHold> acquiring = acquire(Duration.ofNanos(Math.max(0, unit.toNanos(time))));
        try {
            return keep(acquiring.get());
        } catch (ExecutionException error) {
            throw Futures.rethrow(error.getCause());
        } catch (InterruptedException interrupt) {
            acquiring.cancel(false);
            acquiring.thenAccept(hold -> Optional.ofNullable(hold).ifPresent(LockHold::releaseAsync));
            throw interrupt;
        }
    }

    /**
     * {@inheritDoc}
     *
     * @throws LockLostException if the lock ended before this
     */
    @Override
    public void unlock() {
        Held held = held();
        if (held.depth > 1) {
            HELD.get().put(name, new Held(held.hold, held.depth - 1));
        } else {
            HELD.get().remove(name);
            held.hold.close();
        }
    }

    private Held held() {
        Held held = HELD.get().get(name);
        if (held == null) {
            throw new IllegalMonitorStateException("This thread doesn't hold " + name.key);
        }
        return held;
    }

    /** The fencing number of this thread's hold; see {@link LockHold#fence}. */
    public long fence() {
        return held().hold.fence();
    }

    /** Whether this thread's hold has been lost; see {@link LockHold#isLost}. */
    public boolean isLost() {
        return held().hold.isLost();
    }

    /** Completes if this thread's hold is lost before it is released. */
    public CompletableFuture<Void> whenLost() {
        return held().hold.whenLost();
    }

    /** Not supported. */
    @Override
    public Condition newCondition() {
        throw new UnsupportedOperationException("a lock across processes has no conditions");
    }
}
