package cacheguard.testing;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Stands between clients and a server, to play an outage. */
public final class Proxy implements AutoCloseable {
    private final ServerSocket listener;
    private final Set<Socket> sockets = ConcurrentHashMap.newKeySet();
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
                Waits.start(() -> copy(client, server));
                Waits.start(() -> copy(server, client));
            }
        } catch (IOException closed) {
            return null;
        }
    }

    private Void copy(Socket from, Socket to) {
        byte[] buffer = new byte[65_536];
        try (from;
                to) {
            to.setTcpNoDelay(true);
            for (int length = from.getInputStream().read(buffer);
                    length > 0 && !isCut;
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
