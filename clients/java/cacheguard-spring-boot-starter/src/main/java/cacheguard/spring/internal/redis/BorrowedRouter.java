package cacheguard.spring.internal.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.OutageException;
import cacheguard.internal.transport.Errors;
import cacheguard.internal.transport.Futures;
import cacheguard.internal.transport.Keys;
import cacheguard.internal.transport.Request;
import cacheguard.internal.transport.Router;
import cacheguard.internal.transport.Router.Primary;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/**
 * Sends cacheguard's commands through a client other than Lettuce, which does the login, TLS, routing and failover. It
 * only has to send a command to the primary of some key.
 */
abstract class BorrowedRouter implements Router {
    /** A caller that waits longer asks again. */
    static final long LONGEST_BLOCK_MS = 60_000;

    private static final long LAYOUT_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final byte[] ANY_KEY = {'0'};

    protected final Settings settings;
    private final boolean isCluster;
    private final Semaphore blockingPlaces;
    private volatile Slots slots;

    /** {@code sampleKey} is one that it has, by which a command without a key is led to it. */
    private record Shard(String sampleKey) implements Primary {}

    private record Slots(Shard[] owners, List<Shard> shards, long readNanos) {}

    BorrowedRouter(Settings settings, boolean isCluster) {
        this.settings = settings;
        this.isCluster = isCluster;
        blockingPlaces = new Semaphore(settings.maxWaiters());
    }

    /** A command that blocks needs a connection of its own, with a longer time-out. */
    abstract CompletableFuture<Object> call(byte[] routingKey, String command, byte[][] words, boolean blocks);

    /** Whether this exception of the client's stands for an error reply, with that as its message. */
    abstract boolean isReply(Throwable error);

    abstract int slotInCluster(byte[] key);

    private CompletableFuture<Object> call(byte[] routingKey, Request request, boolean blocks) {
        List<byte[]> words = new ArrayList<>();
        Optional.ofNullable(request.key()).ifPresent(words::add);
        request.forEachArgument(words::add);
        return Futures.attempt(() -> call(routingKey, request.name(), words.toArray(byte[][]::new), blocks))
                .exceptionally(error -> {
                    throw Errors.explained(Futures.cause(error), this::isReply);
                });
    }

    private static List<Object> flat(Object reply) {
        List<Object> elements = new ArrayList<>(4);
        flatten(reply, elements);
        return elements;
    }

    private static void flatten(Object reply, List<Object> elements) {
        if (reply instanceof Collection<?> all) {
            all.forEach(each -> flatten(each, elements));
        } else if (reply instanceof Map.Entry<?, ?> pair) {
            flatten(pair.getKey(), elements);
            flatten(pair.getValue(), elements);
        } else if (reply instanceof Boolean truth) {
            elements.add(truth ? 1L : 0L);
        } else {
            elements.add(reply instanceof String text ? text.getBytes(UTF_8) : reply);
        }
    }

    @Override
    public CompletableFuture<List<Object>> send(Request request) {
        return sendOnce(request)
                .exceptionallyCompose(error -> Errors.codeOf(error).equals("TRYAGAIN")
                        ? sendOnce(request.withoutGate())
                        : CompletableFuture.failedFuture(error));
    }

    @Override
    public CompletableFuture<List<Object>> sendOnce(Request request) {
        return call(request.key(), request, false).thenApply(BorrowedRouter::flat);
    }

    @Override
    public CompletableFuture<List<Object>> sendTo(Primary primary, Request request) {
        return call(((Shard) primary).sampleKey.getBytes(UTF_8), request, false).thenApply(BorrowedRouter::flat);
    }

    @Override
    public CompletableFuture<List<Object>> sendBlocking(Request request, long blockMs, Object... onlyIfBlocking) {
        if (blockMs <= 0 || !blockingPlaces.tryAcquire()) {
            return send(request);
        }
        Request blocking = request.copy()
                .with("BLOCK", Math.min(blockMs, LONGEST_BLOCK_MS))
                .with(onlyIfBlocking);
        return call(request.key(), blocking, true)
                .whenComplete((reply, error) -> blockingPlaces.release())
                .thenApply(BorrowedRouter::flat)
                .exceptionallyCompose(error -> send(request));
    }

    @Override
    public boolean isCluster() {
        return isCluster;
    }

    @Override
    public CompletableFuture<Layout> layout() {
        return slots().thenApply(known -> new Layout(known.shards, List.of()));
    }

    @Override
    public CompletableFuture<? extends Primary> primaryOf(String key) {
        return slots().thenApply(known -> Objects.requireNonNullElse(known.owners[slotOf(key)], known.shards.get(0)));
    }

    @Override
    public int slotOf(String key) {
        return isCluster ? slotInCluster(Keys.bytesOf(key)) : 0;
    }

    private CompletableFuture<Slots> slots() {
        Slots known = slots;
        if (!isCluster) {
            Shard only = new Shard("");
            return CompletableFuture.completedFuture(new Slots(new Shard[] {only}, List.of(only), 0));
        }
        if (known != null && System.nanoTime() - known.readNanos < LAYOUT_NANOS) {
            return CompletableFuture.completedFuture(known);
        }
        return call(ANY_KEY, Request.keyless("CLUSTER").with("SLOTS"), false).handle((ranges, error) -> {
            if (error != null && known == null) {
                throw Futures.rethrow(error);
            }
            slots = error == null
                    ? slotsOf((List<?>) ranges)
                    : new Slots(known.owners, known.shards, System.nanoTime());
            return slots;
        });
    }

    private Slots slotsOf(List<?> ranges) {
        String[] ids = new String[1 << 14];
        for (Object range : ranges) {
            // The first slot and the last, and then the primary's host, port and id.
            List<Object> fields = flat(range);
            Arrays.fill(
                    ids,
                    ((Long) fields.get(0)).intValue(),
                    ((Long) fields.get(1)).intValue() + 1,
                    Request.text(fields.get(4)));
        }
        long count = Arrays.stream(ids).filter(Objects::nonNull).distinct().count();
        if (count == 0) {
            throw new OutageException("no node serves a slot", null);
        }
        Map<String, Shard> shards = new HashMap<>();
        for (int sample = 0; shards.size() < count; sample++) {
            String key = Integer.toString(sample);
            Optional.ofNullable(ids[slotOf(key)]).ifPresent(id -> shards.putIfAbsent(id, new Shard(key)));
        }
        return new Slots(
                Arrays.stream(ids).map(shards::get).toArray(Shard[]::new),
                List.copyOf(shards.values()),
                System.nanoTime());
    }
}
