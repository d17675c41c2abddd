package cacheguard.testing;

import static cacheguard.testing.Waits.waitUntil;

import java.io.IOException;
import java.util.List;

/** Two primaries. Keys with {b} are the first's, and those with {a} the second's. */
public final class TestCluster implements AutoCloseable {
    public final RedisServer first = node();
    public final RedisServer second = node();
    private final List<RedisServer> all = List.of(first, second);

    public TestCluster() {
        first.call("CLUSTER SET-CONFIG-EPOCH 1");
        second.call("CLUSTER SET-CONFIG-EPOCH 2");
        first.call("CLUSTER ADDSLOTSRANGE 0 8191");
        second.call("CLUSTER ADDSLOTSRANGE 8192 16383");
        meetAll();
        all.forEach(node ->
                waitUntil("the cluster is up", () -> node.text("CLUSTER INFO").contains("state:ok")));
    }

    private static RedisServer node() {
        return RedisServer.start(
                "cluster-enabled yes", "cluster-port " + Waits.freePort(), "cluster-node-timeout 120000", "hz 100");
    }

    private void meetAll() {
        for (RedisServer node : all) {
            String address = " 127.0.0.1 " + node.port + " " + node.field("CONFIG GET cluster-port", "cluster-port");
            all.stream().filter(other -> other.port < node.port).forEach(other -> other.call("CLUSTER MEET" + address));
        }
        all.forEach(node -> waitUntil(
                "the nodes have met",
                () -> all.stream().map(TestCluster::id).allMatch(node.text("CLUSTER NODES")::contains)));
    }

    private static String id(RedisServer node) {
        return node.text("CLUSTER MYID");
    }

    @Override
    public void close() throws IOException {
        for (RedisServer node : all) {
            node.close();
        }
    }
}
