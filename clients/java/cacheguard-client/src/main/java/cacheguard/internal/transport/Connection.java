package cacheguard.internal.transport;

import cacheguard.OutageException;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.push.PushMessage;
import io.lettuce.core.protocol.AsyncCommand;
import java.time.Duration;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Consumer;

/**
 * A connection of Lettuce's, which is never opened again. Lettuce would reconnect, queue commands without limit
 * meanwhile, and repeat those that were under way; here its first failure fails them all.
 */
final class Connection {
    private final StatefulConnection<byte[], byte[]> socket;
    /** Replies come in order, so the first is the one that has waited longest. */
    private final Queue<Sent> pending = new ConcurrentLinkedQueue<>();

    private final CompletableFuture<RuntimeException> closed = new CompletableFuture<>();
    private volatile long lastReplyNanos = System.nanoTime();

    private record Sent(CompletableFuture<List<Object>> reply, long nanos) {}

    Connection(StatefulConnection<byte[], byte[]> socket) {
        this.socket = socket;
        // The application's own time-out would cut a blocking call short.
        socket.setTimeout(Duration.ofDays(30));
        socket.addListener(new RedisConnectionStateListener() {
            @Override
            public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
                close("the connection was lost");
            }
        });
    }

    CompletableFuture<List<Object>> send(Request request) {
        Sent sent = new Sent(new CompletableFuture<>(), System.nanoTime());
        AsyncCommand<byte[], byte[], List<Object>> command = Commands.of(request);
        command.whenComplete((reply, error) -> {
            lastReplyNanos = System.nanoTime();
            pending.remove(sent);
            if (error == null) {
                sent.reply.complete(reply);
                return;
            }
            RuntimeException failure = Lettuce.explained(error);
            if (Errors.isLostConnection(failure)) {
                close(failure);
            }
            sent.reply.completeExceptionally(failure);
        });
        pending.add(sent);
        if (isClosed()) {
            failPending(closed.join());
            return sent.reply;
        }
        // Lettuce writes commands from different threads in any order, even those of one batch.
        synchronized (this) {
            socket.dispatch(command);
        }
        return sent.reply;
    }

    void onPush(Consumer<PushMessage> listener) {
        ((StatefulRedisConnection<?, ?>) socket).addListener(listener::accept);
    }

    /** Whether a reply has been owed for this long, with none coming. Checking this spares each command a timer. */
    boolean isSilentFor(long nanos) {
        Sent oldest = pending.peek();
        long now = System.nanoTime();
        return oldest != null && now - oldest.nanos > nanos && now - lastReplyNanos > nanos;
    }

    boolean isIdleFor(long nanos) {
        return pending.isEmpty() && System.nanoTime() - lastReplyNanos > nanos;
    }

    boolean isClosed() {
        return closed.isDone();
    }

    void whenClosed(Runnable listener) {
        closed.thenRun(listener);
    }

    void close(String reason) {
        close(new OutageException(reason, null));
    }

    void close(RuntimeException reason) {
        if (closed.complete(reason)) {
            // The application's client closes it when it shuts down, and Lettuce warns of a second time.
            if (!(socket instanceof RedisChannelHandler<?, ?> handler && handler.isClosed())) {
                socket.closeAsync();
            }
            failPending(reason);
        }
    }

    private void failPending(RuntimeException reason) {
        for (Sent sent = pending.poll(); sent != null; sent = pending.poll()) {
            sent.reply.completeExceptionally(reason);
        }
    }
}
