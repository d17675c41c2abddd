package cacheguard.internal.cache;

import cacheguard.ReadStatus;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Threads;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;

/**
 * Lets the callers that wait for one key share one blocking call, and one load.
 *
 * <p>They are served in rounds. A caller joins only a round that has yet to be sent, so whatever it is given was read
 * or loaded after its call began. One that joined a round under way could get a row from before an invalidation that it
 * knows of.
 */
public final class MergedWaits<V> {
    /** Between two questions, where the server could not be asked to wait. */
    public static final long POLL_MS = 25;

    private final Threads threads;
    private final Function<Ask, CompletableFuture<Answer<V>>> askAndWait;
    private final Function<Ask, CompletableFuture<Answer<V>>> askAgain;
    private final boolean loadsOneAtATime;
    /** For each line that has a round under way, the members of its next. */
    private final Map<Line, Set<Member<V>>> lines = new HashMap<>();

    /** A nested read can pass a queue for permits, so it mustn't stand behind one that can't. */
    private record Line(String key, Patience patience, byte[] parent) {}

    private record Member<V>(Ask ask, byte[] parent, CompletableFuture<Answer<V>> answer) {}

    MergedWaits(
            Threads threads,
            Function<Ask, CompletableFuture<Answer<V>>> askAndWait,
            Function<Ask, CompletableFuture<Answer<V>>> askAgain,
            boolean loadsOneAtATime) {
        this.threads = threads;
        this.askAndWait = askAndWait;
        this.askAgain = askAgain;
        this.loadsOneAtATime = loadsOneAtATime;
    }

    /** Gives {@code refusal} if the caller's time runs out. */
    CompletableFuture<Answer<V>> await(Ask ask, Reply refusal) {
        Member<V> member = new Member<>(ask, ask.parentToken(), new CompletableFuture<>());
        Future<?> deadline = threads.after(
                Futures.millisUntil(ask.deadlineNanos()), () -> member.answer.complete(Answer.of(refusal)));
        ask.context().call().whenComplete((result, error) -> member.answer.cancel(false));
        member.answer.whenComplete((answer, error) -> {
            deadline.cancel(false);
            leave(member);
        });
        join(List.of(member));
        return member.answer;
    }

    private static Line lineOf(Member<?> member) {
        return new Line(member.ask.key(), member.ask.patience(), member.parent);
    }

    private synchronized void leave(Member<V> member) {
        lines.computeIfPresent(lineOf(member), (line, next) -> {
            next.remove(member);
            return next;
        });
    }

    /** The members are of one line. */
    private void join(List<Member<V>> members) {
        if (members.isEmpty()) {
            return;
        }
        Line line = lineOf(members.get(0));
        boolean isIdle;
        synchronized (this) {
            isIdle = !lines.containsKey(line);
            lines.computeIfAbsent(line, it -> new LinkedHashSet<>()).addAll(members);
        }
        if (isIdle) {
            startRound(line);
        }
    }

    private void startRound(Line line) {
        List<Member<V>> members;
        synchronized (this) {
            members = lines.put(line, new LinkedHashSet<>()).stream()
                    .filter(it -> !it.answer.isDone())
                    .toList();
            if (members.isEmpty()) {
                lines.remove(line);
                return;
            }
        }
        long now = System.nanoTime();
        long deadline = now
                + members.stream()
                        .mapToLong(it -> it.ask.deadlineNanos() - now)
                        .max()
                        .orElseThrow();
        Futures.attempt(() -> askAndWait.apply(members.get(0).ask.until(deadline)))
                .handle((answer, error) -> {
                    if (error != null) {
                        members.forEach(member -> member.answer.completeExceptionally(Futures.cause(error)));
                        return CompletableFuture.completedFuture(null);
                    }
                    return serve(members, answer);
                })
                .thenCompose(over -> over)
                .whenCompleteAsync((over, error) -> startRound(line), threads);
    }

    /** The result completes when the next round may start. */
    private CompletableFuture<?> serve(List<Member<V>> members, Answer<V> answer) {
        Load<V> load = answer.load();
        if (load != null) {
            // If the first has given up, the lease goes back, since it was asked for in that caller's name.
            if (!members.get(0).answer.complete(answer)) {
                load.cancel();
            }
            List<Member<V>> others = members.subList(1, members.size());
            if (answer.reply().status() == ReadStatus.REFRESH) {
                tell(others, new Reply(ReadStatus.STALE, answer.reply().value(), null, 0));
                return CompletableFuture.completedFuture(null);
            }
            CompletableFuture<Optional<Reply>> outcome = load.outcome().copy();
            Patience patience = members.get(0).ask.patience();
            if (!answer.reply().isAwaited()) {
                // If the last result couldn't be shared, waiting for this one would most likely be in vain.
                outcome.complete(Optional.of(Load.EACH_FOR_ITSELF));
            } else if (patience.hedges() && !loadsOneAtATime && !others.isEmpty()) {
                // This loader may be stuck like any other, and only the server can let a second one in.
                outcome.completeOnTimeout(Optional.empty(), patience.hedgeMs(), TimeUnit.MILLISECONDS);
            }
            CompletableFuture<Void> shared = outcome.thenAccept(it -> share(others, it));
            return loadsOneAtATime ? shared : CompletableFuture.completedFuture(null);
        }
        if (answer.reply().status() == ReadStatus.WAIT) {
            join(members);
            return threads.pause(POLL_MS);
        }
        if (answer.reply().status() == ReadStatus.DENIED) {
            // The others are other callers.
            join(members.subList(1, members.size()));
            members.get(0).answer.complete(answer);
        } else {
            tell(members, answer.reply());
        }
        return CompletableFuture.completedFuture(null);
    }

    private void share(List<Member<V>> members, Optional<Reply> outcome) {
        if (outcome.isEmpty() || outcome.get() == Load.EACH_FOR_ITSELF && loadsOneAtATime) {
            join(members);
        } else if (outcome.get() == Load.EACH_FOR_ITSELF) {
            members.stream().filter(member -> !member.answer.isDone()).forEach(this::askAlone);
        } else {
            tell(members, outcome.get());
        }
    }

    private void askAlone(Member<V> member) {
        askAgain.apply(member.ask).whenComplete((answer, error) -> {
            if (error != null) {
                member.answer.completeExceptionally(Futures.cause(error));
            } else if (answer.reply().isWorthAWait()) {
                join(List.of(member));
            } else if (!member.answer.complete(answer) && answer.load() != null) {
                answer.load().cancel();
            }
        });
    }

    private void tell(List<Member<V>> members, Reply reply) {
        members.forEach(member -> member.answer.complete(Answer.of(reply)));
    }
}
