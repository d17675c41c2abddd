package cacheguard.internal.cache;

import cacheguard.Page;
import cacheguard.ReadStatus;
import cacheguard.UnavailableException;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import java.util.Collection;
import java.util.Collections;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Reads several keys. It fills its own leases before it waits for anyone else's, so two pages can't block each other.
 */
final class PageRead<V> {
    private final CacheCore<V> cache;
    private final ReadCall<V, Page<V>> call;
    /** The keys that have no outcome yet. Like the maps below, it is used by one step at a time. */
    private final Map<String, Ask> open = new LinkedHashMap<>();

    private final Map<String, V> rows = new LinkedHashMap<>();
    private final Map<String, UnavailableException> unavailable = new LinkedHashMap<>();

    PageRead(CacheCore<V> cache, ReadCall<V, Page<V>> call) {
        this.cache = cache;
        this.call = call;
    }

    CompletableFuture<Page<V>> run(Collection<String> keys) {
        Ask ask = null;
        for (String key : keys) {
            ask = cache.ask(key, call.result);
            Lookup<V> local = cache.findLocally(key);
            rows.put(key, local == null ? null : local.value());
            if (local == null) {
                open.put(key, ask);
            }
        }
        boolean needsMore = !cache.options.refresh.isZero()
                || cache.storage.local != null
                || ask == null
                || ask.context().caller() != null
                || !Ask.takesAnyHit(ask.parent(), ask.unit())
                || cache.client.outbox.size() > 0;
        return (needsMore ? askForTheRest(null) : readFresh().thenCompose(done -> askForTheRest(null)))
                .thenApply(done -> {
                    rows.values().removeIf(Objects::isNull);
                    return new Page<>(Collections.unmodifiableMap(rows), Collections.unmodifiableMap(unavailable));
                });
    }

    /** Whatever goes wrong here goes wrong again for each key, and is handled there. */
    private CompletableFuture<Void> readFresh() {
        List<List<String>> bySlot = List.copyOf(open.keySet().stream()
                .collect(Collectors.groupingBy(cache.client.router::slotOf))
                .values());
        Function<List<String>, CompletableFuture<List<Object>>> read = keys -> cache.client
                .router
                .send(Request.on("CACHE.MGET", keys.get(0)).withAll(keys.subList(1, keys.size())))
                .exceptionally(error -> List.of());
        return Futures.all(bySlot.stream().map(read).toList())
                .thenAcceptAsync(
                        replies -> {
                            for (int slot = 0; slot < replies.size(); slot++) {
                                Iterator<String> keys = bySlot.get(slot).iterator();
                                replies.get(slot).forEach(element -> keep(keys.next(), element));
                            }
                        },
                        call.executor());
    }

    private void keep(String key, Object element) {
        Lookup<V> found = element == null
                ? null
                : cache.tryDecode(key, Reply.ofRow(element instanceof byte[] bytes ? bytes : null, List.of()));
        if (found != null) {
            rows.put(key, found.value());
            open.remove(key);
        }
    }

    /**
     * Asks for every open key without waiting but for {@code first}, which may be null, and loads what it is granted.
     */
    private CompletableFuture<Void> askForTheRest(Ask first) {
        if (open.isEmpty() || call.result.isDone()) {
            return CompletableFuture.completedFuture(null);
        }
        String group = cache.client.newId();
        CompletableFuture<Answer<V>> awaited =
                first == null ? CompletableFuture.completedFuture(null) : cache.reader.read(first.inGroup(group));
        return awaited.thenComposeAsync(
                        answer -> {
                            List<Ask> asks = List.copyOf(open.values());
                            Set<Ask> last = asks.stream()
                                    .filter(ask -> ask == first || waitsNoMore(ask, answer))
                                    .collect(Collectors.toSet());
                            List<CompletableFuture<Answer<V>>> answers = asks.stream()
                                    .map(ask ->
                                            ask == first ? awaited : askOnce(ask.inGroup(group), last.contains(ask)))
                                    .toList();
                            // Whatever ends the call, no lease may be left behind.
                            answers.forEach(each -> each.thenAccept(this::cancelWithCall));
                            return loadDespiteOutage(asks, answers)
                                    .thenComposeAsync(all -> settle(asks, all, last), call.executor());
                        },
                        call.executor())
                .thenComposeAsync(
                        done -> askForTheRest(open.values().stream().findFirst().orElse(null)), call.executor());
    }

    /**
     * If a limit has shed the key that was waited for, waiting for each of the others in turn would not help. And a
     * query that is owed can fetch them too.
     */
    private static boolean waitsNoMore(Ask ask, Answer<?> waited) {
        return Futures.millisUntil(ask.deadlineNanos()) <= 0
                || waited != null
                        && (waited.reply().status() == ReadStatus.SHED
                                || waited.load() != null && ask.patience().hedges());
    }

    private CompletableFuture<Answer<V>> askOnce(Ask ask, boolean isLast) {
        CompletableFuture<Answer<V>> asked = cache.reader.askOnce(ask);
        return isLast ? asked.thenCompose(answer -> cache.reader.insist(ask, answer)) : asked;
    }

    private void cancelWithCall(Answer<V> answer) {
        if (answer.load() != null) {
            call.result.whenComplete((page, error) -> {
                if (error != null) {
                    answer.load().cancel();
                }
            });
        }
    }

    /** The keys that Redis is down for are one query, and so take one permit. */
    private CompletableFuture<List<Answer<V>>> loadDespiteOutage(
            List<Ask> asks, List<CompletableFuture<Answer<V>>> answers) {
        AtomicReference<CompletableFuture<Answer<V>>> permit = new AtomicReference<>();
        return Futures.all(IntStream.range(0, asks.size())
                .mapToObj(index -> answers.get(index).exceptionallyCompose(error -> {
                    if (!cache.reader.loadsDespite(error)) {
                        return CompletableFuture.failedFuture(error);
                    }
                    CompletableFuture<Answer<V>> own = new CompletableFuture<>();
                    if (permit.compareAndSet(null, own)) {
                        Futures.forward(cache.reader.takeOutagePermit(asks.get(index)), own);
                        own.thenAccept(this::cancelWithCall);
                        return own;
                    }
                    return permit.get()
                            .thenApply(taken -> taken.load() == null
                                    ? taken
                                    : cache.reader.granted(asks.get(index), Reply.NO_LEASE));
                }))
                .toList());
    }

    private CompletableFuture<Void> settle(List<Ask> asks, List<Answer<V>> answers, Set<Ask> last) {
        Map<String, Lookup<V>> lookups = new LinkedHashMap<>();
        for (int index = 0; index < asks.size(); index++) {
            Ask ask = asks.get(index);
            Answer<V> answer = answers.get(index);
            if (answer.reply().isWorthAWait() && !last.contains(ask)) {
                continue;
            }
            open.remove(ask.key());
            if (answer.reply().isRefusal()) {
                cache.stats.countRead(answer.reply().status());
                unavailable.put(ask.key(), answer.reply().refusalOf(ask.key()));
                continue;
            }
            Lookup<V> lookup = cache.lookupOf(ask, answer);
            if (lookup == null) {
                open.put(ask.key(), ask.discarding(answer.reply().value()));
            } else {
                lookups.put(ask.key(), lookup);
            }
        }
        return call.finish(lookups).thenAccept(rows::putAll);
    }
}
