package cacheguard;

import cacheguard.transport.Futures;
import cacheguard.transport.Request;
import cacheguard.transport.Router;
import io.lettuce.core.RedisCommandExecutionException;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** Asks for a key until there is something to serve, something to load, or a final refusal. It handles only bytes. */
final class Reader<V> {
    /** When to retry, for a caller that found no permit during an outage. */
    private static final Reply BUSY = new Reply(ReadStatus.SHED, null, null, 1000);
    /** Longer than any fresh time, so that it wins a refresh lease if anyone can. */
    private static final long ANY_FRESH_TIME_MS = 1L << 59;

    private static final int MOST_POLLS = 8;

    private final CacheCore<V> cache;
    private final CacheOptions options;
    private final Router router;
    private final MergedWaits<V> waits;
    private final MergedWaits<V> outageWaits;

    Reader(CacheCore<V> cache) {
        this.cache = cache;
        options = cache.options();
        router = cache.router();
        waits = new MergedWaits<>(cache.threads(), this::askAndWait, this::askOnce, this::isPassing, false);
        outageWaits = new MergedWaits<>(
                cache.threads(),
                this::takeOutagePermit,
                this::takeOutagePermit,
                key -> CompletableFuture.completedFuture(false),
                true);
    }

    /** Sends its first question at once, if that is a single command. */
    Ask start(Ask ask) {
        boolean isSimple = cache.local() == null
                && !options.passive()
                && cache.client().outbox().size() == 0;
        return isSimple ? ask.sentAs(router.send(request(ask))) : ask;
    }

    CompletableFuture<Answer<V>> read(Ask started) {
        Ask ask = started.sentAs(null);
        return (started.sent() == null ? askOnce(ask) : answerOf(ask, started.sent()))
                .thenCompose(answer -> answer.reply().isWorthAWait() && Futures.millisUntil(ask.deadlineNanos()) > 0
                        ? waits.await(ask, answer.reply())
                        : CompletableFuture.completedFuture(answer))
                .exceptionallyCompose(error ->
                        loadsDespite(error) ? outageWaits.await(ask, BUSY) : CompletableFuture.failedFuture(error));
    }

    boolean loadsDespite(Throwable error) {
        return Futures.cause(error) instanceof OutageException && options.onOutage() == OnOutage.LOAD;
    }

    /** Runs {@code read} once no queued invalidation bears on the key. */
    <T> CompletableFuture<T> whenCurrent(String key, Supplier<CompletableFuture<T>> read) {
        Outbox outbox = cache.client().outbox();
        return outbox.size() == 0 ? read.get() : outbox.sendFor(key).thenCompose(sent -> read.get());
    }

    /** Takes no lease. */
    CompletableFuture<Reply> peek(String key) {
        return whenCurrent(key, () -> router.send(Request.on("CACHE.GET", key)).thenApply(Reply::of));
    }

    /** Doesn't wait. */
    CompletableFuture<Answer<V>> askOnce(Ask ask) {
        return whenCurrent(
                ask.key(),
                () -> cache.local() == null
                        ? askServer(ask)
                        : cache.local()
                                .fetch(router, ask.key())
                                .thenCompose(reply -> reply != null
                                        ? CompletableFuture.completedFuture(Answer.<V>of(reply))
                                        : askServer(ask)));
    }

    private CompletableFuture<Answer<V>> askServer(Ask ask) {
        if (options.passive()) {
            // Nobody may be there to reload a stale value.
            return peek(ask.key())
                    .thenApply(reply -> reply.isFresh() ? Answer.of(reply) : granted(ask, Reply.NO_LEASE));
        }
        return answerOf(ask, router.send(request(ask)));
    }

    private CompletableFuture<Answer<V>> askAndWait(Ask ask) {
        long blockMs = Futures.millisUntil(ask.deadlineNanos());
        return answerOf(ask, router.sendBlocking(request(ask).with("RELAY"), blockMs));
    }

    private CompletableFuture<Boolean> isPassing(String key) {
        return router.send(Request.on("CACHE.INSPECT", key))
                .thenApply(fields -> Request.text(fields.get(1)).equals("passing"));
    }

    private boolean isGated(String key) {
        return options.gate() != null && options.idOfKey().apply(key) != null;
    }

    private boolean asksGateInRead(String key) {
        Gate gate = options.gate();
        return isGated(key)
                && gate.isCurrent()
                && router.topology().slotOf(gate.name()) == router.topology().slotOf(key);
    }

    private Request request(Ask ask) {
        Request request = asksGateInRead(ask.key())
                ? Request.on("CACHE.GETORMARKIF", ask.key())
                        .with(options.gate().name(), options.idOfKey().apply(ask.key()))
                : Request.on("CACHE.GETORMARK", ask.key());
        if (options.lease() != null) {
            request.with("LEASE", Checks.millis(options.lease()));
        }
        if (!options.refresh().isZero()) {
            request.with("REFRESH", Checks.millis(options.refresh()));
        }
        if (ask.caller() != null) {
            request.with("CALLER", ask.caller());
        }
        if (ask.group() != null) {
            request.with("GROUP", ask.group());
        }
        byte[] parent = Load.tokenOf(ask.parent());
        return parent == null ? request : request.with("PARENT", parent);
    }

    private CompletableFuture<Answer<V>> answerOf(Ask ask, CompletableFuture<List<Object>> sent) {
        return sent.handle((reply, error) -> answerOf(ask, reply, error)).thenCompose(answer -> answer);
    }

    private CompletableFuture<Answer<V>> answerOf(Ask ask, List<Object> elements, Throwable error) {
        if (error != null) {
            // A server that takes no writes refuses even a hit by this command.
            boolean wasRefused =
                    error instanceof OutageException && error.getCause() instanceof RedisCommandExecutionException;
            return !wasRefused
                    ? CompletableFuture.failedFuture(error)
                    : peek(ask.key()).thenApply(reply -> {
                        if (reply.status() == ReadStatus.MISS) {
                            throw Futures.rethrow(error);
                        }
                        return Answer.of(reply);
                    });
        }
        Reply reply = Reply.of(elements);
        Answer<V> answer = reply.isGrant() ? granted(ask, reply) : Answer.of(reply);
        if (reply.status() != ReadStatus.LEASE || !isGated(ask.key()) || asksGateInRead(ask.key())) {
            return CompletableFuture.completedFuture(answer);
        }
        // In a cluster the gate is mostly in another slot than the key.
        return Futures.attempt(() -> options.gate().rulesOut(options.idOfKey().apply(ask.key())))
                .exceptionally(failure -> false)
                .thenCompose(isRuledOut -> isRuledOut
                        ? answer.load().cancel().thenApply(done -> Answer.<V>of(Reply.NO_ROW))
                        : CompletableFuture.completedFuture(answer));
    }

    Answer<V> granted(Ask ask, Reply grant) {
        return new Answer<>(grant, new Load<>(cache, ask.key(), grant, ask.parent()));
    }

    /** A nested load needs none, or outer loads could hold them all while each waits for one more. */
    CompletableFuture<Answer<V>> takeOutagePermit(Ask ask) {
        if (ask.parent() != null) {
            return CompletableFuture.completedFuture(granted(ask, Reply.NO_LEASE));
        }
        Permits permits = cache.client().outagePermits();
        return permits.acquire(ask.deadlineNanos()).handle((done, timeout) -> {
            if (timeout != null) {
                return Answer.of(BUSY);
            }
            Answer<V> answer = granted(ask, Reply.NO_LEASE);
            answer.load().outcome().thenRun(permits::release);
            return answer;
        });
    }

    /**
     * Removes a value that can't be decoded. Many callers find it at once, and if each invalidated the key they would
     * void each other's loads. So the one that wins a refresh lease on those very bytes drops them, and the rest wait
     * for that.
     */
    CompletableFuture<?> discard(String key, byte[] bytes, int polls) {
        if (polls >= MOST_POLLS || options.passive()) {
            return cache.client().invalidator().keys(List.of(key), Invalidation.HARD);
        }
        return peek(key)
                .thenCompose(seen -> !Arrays.equals(seen.value(), bytes)
                        ? CompletableFuture.completedFuture(null)
                        : router.send(Request.on("CACHE.GETORMARK", key).with("REFRESH", ANY_FRESH_TIME_MS))
                                .thenCompose(elements -> {
                                    Reply reply = Reply.of(elements);
                                    boolean isStillThere = Arrays.equals(reply.value(), bytes);
                                    if (reply.isGrant()) {
                                        Request abort =
                                                Request.on("CACHE.ABORT", key).with(reply.token());
                                        return router.send(isStillThere ? abort.with("PASS", 0) : abort)
                                                .thenRun(() -> {});
                                    }
                                    if (!isStillThere) {
                                        return CompletableFuture.<Void>completedFuture(null);
                                    }
                                    // A value without end is never due for a refresh.
                                    CompletableFuture<?> pause = reply.ms() < 0
                                            ? router.send(Request.on("CACHE.EXPIREJ", key)
                                                    .with("EX", 60))
                                            : cache.threads().pause(MergedWaits.POLL_MS);
                                    return pause.thenCompose(over -> discard(key, bytes, polls + 1))
                                            .thenRun(() -> {});
                                }));
    }
}
