package cacheguard.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Predicate;

/** Stands between clients and a server, and loses or delays what it is told to. */
public final class Proxy implements AutoCloseable {
    private final ServerSocket listener;
    private final Set<Socket> sockets = ConcurrentHashMap.newKeySet();
    private final AtomicReference<String> doomed = new AtomicReference<>();
    private volatile Runnable delay;
    private volatile boolean isCut;

    public Proxy(RedisServer server) {
        try {
            listener = new ServerSocket(0, 500, InetAddress.getLoopbackAddress());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        Waits.start(() -> accept(server.port));
    }

    public String url() {
        return "redis://127.0.0.1:" + listener.getLocalPort();
    }

    /** The next command with this text reaches the server, and its connection closes in place of the reply. */
    public void loseReplyTo(String text) {
        doomed.set(text);
    }

    /** The reply to the next command with this text is passed on once {@code wait} has returned. */
    public void delayReplyTo(String text, Runnable wait) {
        delay = wait;
        doomed.set(text);
    }

    public boolean hasLostIt() {
        return doomed.get() == null;
    }

    /** While it is cut, every connection is closed. */
    public void cut(boolean cut) {
        isCut = cut;
        sockets.forEach(Proxy::close);
    }

    private Void accept(int port) {
        try {
            while (true) {
                Socket client = listener.accept();
                Socket server = new Socket(InetAddress.getLoopbackAddress(), port);
                sockets.addAll(List.of(client, server));
                AtomicBoolean losesReply = new AtomicBoolean();
                Waits.start(() -> copy(client, server, sent -> {
                    String text = doomed.get();
                    if (text != null && sent.contains(text) && doomed.compareAndSet(text, null)) {
                        losesReply.set(true);
                    }
                    return !isCut;
                }));
                Waits.start(() -> copy(server, client, reply -> {
                    if (delay != null && losesReply.getAndSet(false)) {
                        delay.run();
                    }
                    return !losesReply.get();
                }));
            }
        } catch (IOException closed) {
            return null;
        }
    }

    private Void copy(Socket from, Socket to, Predicate<String> passes) {
        byte[] buffer = new byte[65_536];
        try (from;
                to) {
            to.setTcpNoDelay(true);
            for (int length = from.getInputStream().read(buffer);
                    length > 0 && passes.test(new String(buffer, 0, length, UTF_8));
                    length = from.getInputStream().read(buffer)) {
                to.getOutputStream().write(buffer, 0, length);
            }
            return null;
        } catch (IOException closed) {
            return null;
        }
    }

    private static void close(Socket socket) {
        try {
            socket.close();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    @Override
    public void close() throws IOException {
        listener.close();
        cut(true);
    }
}
