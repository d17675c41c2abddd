package cacheguard.internal.client;

import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A key can move to a node that is already scanned, so such a node is scanned once more. */
final class ScanOfEveryNode extends OfEveryNode {
    private static final Pattern OWN_SLOTS = Pattern.compile(" myself\\S*(?: \\S+){5}(.*)");
    private static final String IMPORTING = "-<-";

    private final Map<Primary, String> slotsBefore = new ConcurrentHashMap<>();
    private volatile boolean hasCompared;

    ScanOfEveryNode(Router router, Executor threads, Sweep sweep) {
        super(router, sweep, sweep.prefix(), node -> new PrefixScan(router, threads, node, sweep).run());
    }

    @Override
    public CompletableFuture<?> send() {
        return super.send().thenCompose(scanned -> {
            if (hasCompared || slotsBefore.isEmpty()) {
                return CompletableFuture.completedFuture(null);
            }
            hasCompared = true;
            return Futures.each(List.copyOf(slotsBefore.keySet()), this::forgetIfItGained)
                    .thenCompose(compared -> super.send());
        });
    }

    @Override
    protected CompletableFuture<?> deliver(Primary node) {
        if (hasCompared || !router.isCluster()) {
            return super.deliver(node);
        }
        return slotsOf(node).thenCompose(slots -> {
            slotsBefore.put(node, slots);
            return super.deliver(node);
        });
    }

    private CompletableFuture<Void> forgetIfItGained(Primary node) {
        return slotsOf(node).thenAccept(slots -> {
            if (slots.contains(IMPORTING) || !slots.equals(slotsBefore.get(node))) {
                reached.remove(node);
            }
        });
    }

    /** With those that are moving. A node that doesn't say may be importing. */
    private CompletableFuture<String> slotsOf(Primary node) {
        return router.sendTo(node, Request.keyless("CLUSTER").with("NODES")).handle((reply, error) -> {
            Matcher own = OWN_SLOTS.matcher(error == null ? Request.text(reply.get(0)) : "");
            return own.find() ? own.group(1) : IMPORTING;
        });
    }
}
