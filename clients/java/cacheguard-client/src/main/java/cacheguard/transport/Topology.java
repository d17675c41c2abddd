package cacheguard.transport;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Which server has which key. */
public interface Topology extends AutoCloseable {
    CompletableFuture<Node> nodeOf(String key);

    /** Including those that have no slots yet, to which keys may be on their way. */
    CompletableFuture<List<Node>> primaries();

    /** The node that a redirection names, or null. */
    Node at(String address);

    /** Keys with the same result can be in one command. */
    int slotOf(String key);

    /** The node has redirected a command, failed or stopped being a primary. */
    CompletableFuture<?> doubt(Node node);

    /** Runs several times a second. */
    void watch();

    @Override
    void close();
}
