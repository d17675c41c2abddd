package cacheguard.internal.cache;

import cacheguard.OnOutage;
import cacheguard.OutageException;
import cacheguard.ReadStatus;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.GateKeeper;
import cacheguard.internal.client.Outbox;
import cacheguard.internal.client.Permits;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Errors;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** Asks for a key until there is something to serve, something to load, or a final refusal. It handles only bytes. */
public final class Reader<V> {
    /** When to retry, for a caller that found no permit during an outage. */
    private static final Reply BUSY = new Reply(ReadStatus.SHED, null, null, 1000);

    private final Storage<V> cache;
    private final CacheOptions options;
    private final Router router;
    private final MergedWaits<V> waits;
    private final MergedWaits<V> outageWaits;

    Reader(Storage<V> cache) {
        this.cache = cache;
        options = cache.options;
        router = cache.client.router;
        waits = new MergedWaits<>(cache.client.threads, this::askAndWait, this::askOnce, false);
        outageWaits = new MergedWaits<>(cache.client.threads, this::takeOutagePermit, this::takeOutagePermit, true);
    }

    /** Sends its first question at once, if that is a single command. */
    public Ask start(Ask ask) {
        boolean isSimple =
                cache.local == null && cache.client.outbox.size() == 0 && Ask.takesAnyHit(ask.parent(), ask.unit());
        return isSimple
                ? ask.sentAs(router.send(isBare(ask) ? Request.on("CACHE.READ", ask.key()) : patientRequest(ask)))
                : ask;
    }

    /** Whether a hit needs nothing but the value. */
    private boolean isBare(Ask ask) {
        return ask.context().caller() == null
                && options.refresh.isZero()
                && ask.group() == null
                && ask.discard() == null;
    }

    CompletableFuture<Answer<V>> read(Ask first) {
        Ask ask = first.discarding(null);
        return firstAnswer(first.sent() == null ? start(first) : first)
                .thenCompose(answer ->
                        answer.reply().isWorthAWait() ? await(ask, answer) : CompletableFuture.completedFuture(answer))
                .exceptionallyCompose(error -> loadsDespite(error)
                        ? outageWaits
                                .await(ask, BUSY)
                                .thenApply(answer -> answer.reply() == BUSY ? withoutPermit(ask) : answer)
                        : CompletableFuture.failedFuture(error));
    }

    private CompletableFuture<Answer<V>> firstAnswer(Ask ask) {
        if (ask.sent() == null) {
            return askOnce(ask);
        }
        if (!isBare(ask)) {
            return answerOf(ask, ask.sent());
        }
        return ask.sent()
                .thenApply(Reply::of)
                .thenCompose(
                        reply -> reply.isFresh() ? CompletableFuture.completedFuture(Answer.of(reply)) : askOnce(ask));
    }

    CompletableFuture<Answer<V>> await(Ask ask, Answer<V> refusal) {
        if (Futures.millisUntil(ask.deadlineNanos()) <= 0) {
            return insist(ask, refusal);
        }
        return waits.await(ask, refusal.reply())
                .thenCompose(answer ->
                        answer.reply() != refusal.reply() && ask.patience().hedges()
                                ? CompletableFuture.completedFuture(answer)
                                : insist(ask, answer));
    }

    /** Turns a refusal that the user hasn't chosen into a load, without waiting. */
    CompletableFuture<Answer<V>> insist(Ask ask, Answer<V> answer) {
        return ask.patience().overrules(answer.reply())
                ? answerOf(
                        ask,
                        router.send(request(ask).with("HEDGE", ask.patience().hedgeMs())))
                : CompletableFuture.completedFuture(answer);
    }

    boolean loadsDespite(Throwable error) {
        return Futures.cause(error) instanceof OutageException && options.onOutage == OnOutage.LOAD;
    }

    /** Runs {@code read} once no queued invalidation bears on the key. */
    <T> CompletableFuture<T> whenCurrent(String key, Supplier<CompletableFuture<T>> read) {
        Outbox outbox = cache.client.outbox;
        return outbox.size() == 0 ? read.get() : outbox.sendFor(key).thenCompose(sent -> read.get());
    }

    /** Takes no lease. */
    CompletableFuture<Reply> peek(String key) {
        return whenCurrent(key, () -> router.send(Request.on("CACHE.GET", key)).thenApply(Reply::of));
    }

    /** Doesn't wait. */
    CompletableFuture<Answer<V>> askOnce(Ask ask) {
        Reply own = ask.unit() == null ? null : ask.unit().answer(cache.client, ask.key(), ask.discard() == null);
        if (own != null) {
            return CompletableFuture.completedFuture(own.isGrant() ? granted(ask, own) : Answer.of(own));
        }
        if (ask.discard() != null) {
            cache.client.forgetLocally(ask.key());
        }
        // A read within a load needs the value's tags, which only the server knows.
        boolean mayKeep = cache.local != null && ask.parent() == null && ask.discard() == null;
        return whenCurrent(
                ask.key(),
                () -> !mayKeep
                        ? askServer(ask)
                        : cache.local
                                .fetch(router, ask.key())
                                .thenCompose(reply -> reply != null
                                        ? CompletableFuture.completedFuture(Answer.<V>of(reply))
                                        : askServer(ask)));
    }

    private CompletableFuture<Answer<V>> askServer(Ask ask) {
        return answerOf(ask, router.send(patientRequest(ask)));
    }

    private CompletableFuture<Answer<V>> askAndWait(Ask ask) {
        // Without a free connection it is sent without BLOCK, and must still not pass the automatic limit.
        Request request = ask.parent() == null ? patientRequest(ask).with("DETAILS") : request(ask);
        Object[] terms = ask.patience().hedges()
                ? new Object[] {"RELAY", "HEDGE", ask.patience().hedgeMs()}
                : new Object[] {"RELAY"};
        return answerOf(ask, router.sendBlocking(request, Futures.millisUntil(ask.deadlineNanos()), terms));
    }

    private boolean isGated(String key) {
        return options.gate != null && options.idOfKey.apply(key) != null;
    }

    private boolean asksGateInRead(String key) {
        GateKeeper gate = options.gate;
        return isGated(key) && gate.isCurrent() && router.slotOf(gate.name()) == router.slotOf(key);
    }

    /** With {@code maxWait} its {@code wait} could be final, and a nested load must never queue. */
    private Request patientRequest(Ask ask) {
        return ask.patience().acceptsWait() || options.maxWait != null || ask.parent() != null
                ? request(ask)
                : request(ask).with("PATIENT");
    }

    private Request request(Ask ask) {
        Request request = asksGateInRead(ask.key())
                ? Request.on("CACHE.GETORMARKIF", ask.key()).with(options.gate.name(), options.idOfKey.apply(ask.key()))
                : Request.on("CACHE.GETORMARK", ask.key());
        request.with("ID", cache.client.newId());
        if (options.lease != null) {
            request.with("LEASE", Checks.millis(options.lease));
        }
        if (!options.refresh.isZero() && !cache.client.brief.has(ask.key())) {
            request.with("REFRESH", Checks.millis(options.refresh));
        }
        if (ask.context().caller() != null) {
            request.with("CALLER", ask.context().caller());
        }
        if (ask.group() != null) {
            request.with("GROUP", ask.group());
        }
        if (ask.discard() != null) {
            request.with("DISCARD", ask.discard());
        }
        if (ask.parent() != null) {
            request.with("DETAILS");
        }
        byte[] parent = ask.parentToken();
        return parent == null ? request : request.with("PARENT", parent);
    }

    private CompletableFuture<Answer<V>> answerOf(Ask ask, CompletableFuture<List<Object>> sent) {
        return sent.handle((reply, error) -> answerOf(ask, reply, error)).thenCompose(answer -> answer);
    }

    private CompletableFuture<Answer<V>> answerOf(Ask ask, List<Object> elements, Throwable error) {
        if (error != null) {
            // A server that takes no writes refuses even a hit by this command.
            return !Errors.refusesWrites(error)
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
        return Futures.attempt(() -> options.gate.rulesOut(options.idOfKey.apply(ask.key())))
                .exceptionally(failure -> false)
                .thenCompose(isRuledOut -> isRuledOut
                        ? answer.load().cancel().thenApply(done -> Answer.<V>of(Reply.NO_ROW))
                        : CompletableFuture.completedFuture(answer));
    }

    Answer<V> granted(Ask ask, Reply grant) {
        return new Answer<>(
                grant,
                new Load<>(
                        cache,
                        ask.key(),
                        ask.parent(),
                        ask.unit(),
                        ask.context().scope(),
                        grant));
    }

    /** A nested load needs none, or outer loads could hold them all while each waits for one more. */
    CompletableFuture<Answer<V>> takeOutagePermit(Ask ask) {
        if (ask.parent() != null) {
            return CompletableFuture.completedFuture(granted(ask, Reply.NO_LEASE));
        }
        Permits permits = cache.client.outagePermits;
        return permits.acquire(ask.deadlineNanos()).handle((done, timeout) -> {
            if (timeout != null) {
                return withoutPermit(ask);
            }
            Answer<V> answer = granted(ask, Reply.NO_LEASE);
            answer.load().outcome().thenRun(permits::release);
            return answer;
        });
    }

    private Answer<V> withoutPermit(Ask ask) {
        return ask.patience().acceptsWait() ? Answer.of(BUSY) : granted(ask, Reply.NO_LEASE);
    }
}
