package cacheguard.internal.cache;

import cacheguard.OnOutage;
import cacheguard.ReadStatus;
import cacheguard.internal.client.Checks;
import cacheguard.internal.client.Reply;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Node;
import cacheguard.internal.transport.Request;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * A framework's own {@code get}, {@code set} and {@code delete}. They may be of a lock, a counter or a code. They
 * block.
 */
public record Plain<V>(CacheCore<V> core) {
    private List<Object> send(String key, Request request) {
        return Futures.join(core.reader.whenCurrent(key, () -> core.client.router.send(request)));
    }

    public byte[] get(String key) {
        Reply reply = Reply.of(send(key, Request.on("CACHE.READ", key)));
        RequestScope scope = RequestScope.current();
        if (reply.isFresh()
                || scope == null
                || !scope.noteMiss(placeOf(key), reply.token())
                || !core.client.shapes.has(key)) {
            return reply.isFresh() ? reply.value() : null;
        }
        // Whatever else than a value or a lease comes, it is the miss that it was.
        Ask ask = core.ask(key, new CompletableFuture<>()).briefly();
        Answer<V> answer = core.reader
                .askOnce(ask)
                .thenCompose(first -> first.reply().status() == ReadStatus.WAIT
                                && ask.patience().totalNanos() > 0
                        ? core.reader.await(ask, first)
                        : CompletableFuture.completedFuture(first))
                .exceptionally(error -> Answer.of(reply))
                .join();
        if (answer.load() != null) {
            answer.load().stopExtending();
            scope.leases.put(placeOf(key), answer.load());
        }
        return answer.reply().isFresh() ? answer.reply().value() : null;
    }

    /** For the keys that a {@code get} of many has missed. One stamp serves all those of a node. */
    public void noteMisses(List<String> keys) {
        RequestScope scope = RequestScope.current();
        Map<Node, byte[]> stamps = new HashMap<>();
        for (String key : scope == null ? List.<String>of() : keys) {
            Node node = Futures.join(core.client.router.topology.nodeOf(key));
            scope.noteMiss(
                    placeOf(key),
                    stamps.computeIfAbsent(
                            node,
                            it -> Reply.of(send(key, Request.on("CACHE.READ", key)))
                                    .token()));
        }
    }

    /** A null {@code ttl} is none. */
    public void set(String key, byte[] bytes, Duration ttl) {
        byte[] stamp = Optional.ofNullable(RequestScope.current())
                .flatMap(scope -> scope.stamps.getOrDefault(placeOf(key), Optional.empty()))
                .orElse(null);
        Request write = Request.on(stamp == null ? "SET" : "CACHE.SETJ", key).with(bytes);
        write.withAll(ttl == null ? List.of() : List.of("PX", Checks.millis(ttl)));
        if (stamp != null) {
            write.withAll(ttl == null ? List.of("PERSIST") : List.of("JITTER", 0))
                    .with("SINCE", stamp);
            core.client.shapes.note(key, true);
        }
        try {
            send(key, write);
        } finally {
            core.client.forgetLocally(key);
        }
        noteWrite(key, stamp != null);
    }

    /** After a write that is sent as it is, such as {@code SET NX} or {@code INCR}. */
    public void noteWrite(String key, boolean isConditional) {
        core.client.invalidator.dropRepeat(key);
        Optional.ofNullable(Unit.current()).ifPresent(unit -> unit.noteOverwrite(placeOf(key)));
        Optional.ofNullable(RequestScope.current()).ifPresent(scope -> scope.forgetMiss(placeOf(key), !isConditional));
    }

    /** Whether the key had a value. It is never sent again, since it could remove another's lock. */
    public boolean delete(String key) {
        RequestScope scope = RequestScope.current();
        Unit unit = Unit.current();
        List<Object> count = Futures.join(core.client
                .router
                .sendOnce(Request.on("DEL", key))
                .whenComplete((reply, error) -> core.client.forgetLocally(key)));
        if (unit != null && (unit.hasChanged(key) || scope == null || !scope.written.contains(placeOf(key)))) {
            Futures.join(unit.change(core.client, key, null, OnOutage.RAISE, null, null));
        }
        Optional.ofNullable(scope).ifPresent(it -> it.noteDelete(placeOf(key)));
        return count.get(0).equals(1L);
    }

    private Place placeOf(String key) {
        return new Place(core.client, key);
    }
}
