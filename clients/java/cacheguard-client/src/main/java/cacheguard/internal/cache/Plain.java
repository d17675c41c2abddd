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
        if (reply.isFresh() || !noteMiss(scope, key, reply.token()) || !core.client.shapes.has(key)) {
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
            scope.leases.put(new Place(core.client, key), answer.load());
        }
        return answer.reply().isFresh() ? answer.reply().value() : null;
    }

    /** The first miss counts, since the row may have been read after it. */
    private boolean noteMiss(RequestScope scope, String key, byte[] stamp) {
        return scope != null
                && stamp != null
                && scope.hasRoom()
                && scope.stamps.putIfAbsent(new Place(core.client, key), Optional.of(stamp)) == null;
    }

    /** For the keys that a {@code get} of many has missed. One stamp serves all those of a node. */
    public void noteMisses(List<String> keys) {
        RequestScope scope = RequestScope.current();
        Map<Node, byte[]> stamps = new HashMap<>();
        for (String key : scope == null ? List.<String>of() : keys) {
            Node node = Futures.join(core.client.router.topology.nodeOf(key));
            noteMiss(
                    scope,
                    key,
                    stamps.computeIfAbsent(
                            node,
                            it -> Reply.of(send(key, Request.on("CACHE.READ", key)))
                                    .token()));
        }
    }

    /** A null {@code ttl} is none. */
    public void set(String key, byte[] bytes, Duration ttl) {
        byte[] stamp = Optional.ofNullable(RequestScope.current())
                .flatMap(scope -> scope.stamps.getOrDefault(new Place(core.client, key), Optional.empty()))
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
            noteWrite(key, stamp != null);
        }
    }

    /** After a write that is sent as it is, such as {@code SET NX} or {@code INCR}. */
    public void noteWrite(String key, boolean isConditional) {
        forget(key);
        Optional.ofNullable(Unit.current()).ifPresent(unit -> unit.noteOverwrite(new Place(core.client, key)));
        RequestScope scope = RequestScope.current();
        if (scope != null && scope.hasRoom() && !isConditional) {
            scope.written.add(new Place(core.client, key));
        }
    }

    private void forget(String key) {
        core.client.forgetLocally(key);
        core.client.invalidator.dropRepeat(key);
        RequestScope scope = RequestScope.current();
        if (scope != null) {
            Place place = new Place(core.client, key);
            scope.stamps.compute(place, (it, known) -> known != null || scope.hasRoom() ? Optional.empty() : null);
            Optional.ofNullable(scope.leases.remove(place)).ifPresent(Load::handOver);
        }
    }

    /** Whether the key had a value. It isn't queued in an outage, or repeated after a failover. */
    public boolean delete(String key) {
        RequestScope scope = RequestScope.current();
        Place place = new Place(core.client, key);
        try {
            Object count = Futures.join(core.client.router.send(Request.on("DEL", key)))
                    .get(0);
            if (Unit.current() != null && !(scope != null && scope.written.contains(place))) {
                Futures.join(Unit.current().change(core.client, key, null, OnOutage.RAISE, null, null));
            }
            Optional.ofNullable(scope).ifPresent(it -> it.noteInvalidation(place));
            return count.equals(1L);
        } finally {
            forget(key);
        }
    }
}
