package cacheguard.testing;

import static cacheguard.testing.Waits.waitUntil;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Two primaries, of which the first has a replica. Keys with {b} are the first's, and those with {a} the second's. */
public final class TestCluster implements AutoCloseable {
    public final RedisServer first = node();
    public final RedisServer second = node();
    public final RedisServer replica = node();
    private final List<RedisServer> all = new ArrayList<>(List.of(first, second, replica));

    public TestCluster() {
        first.call("CLUSTER SET-CONFIG-EPOCH 1");
        second.call("CLUSTER SET-CONFIG-EPOCH 2");
        first.call("CLUSTER ADDSLOTSRANGE 0 8191");
        second.call("CLUSTER ADDSLOTSRANGE 8192 16383");
        meetAll();
        waitUntil(
                "the replica follows",
                () -> replica.text("CLUSTER REPLICATE " + id(first)).equals("OK"));
        waitUntil(
                "the replica is linked",
                () -> replica.info("master_link_status").equals("up"));
        all.forEach(node -> waitUntil(
                "the cluster is up",
                () -> node.text("CLUSTER INFO").contains("state:ok")
                        && node.text("CLUSTER NODES").contains("slave")));
    }

    private static RedisServer node() {
        return RedisServer.start(
                "cluster-enabled yes",
                "cluster-port " + Waits.freePort(),
                "cluster-node-timeout 120000",
                "cluster-allow-replica-migration no",
                "hz 100");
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

    public RedisServer addEmptyPrimary() {
        RedisServer added = node();
        all.add(added);
        meetAll();
        waitUntil("it serves", () -> added.text("CLUSTER INFO").contains("state:ok"));
        return added;
    }

    /** Moves the keys of a slot, and runs {@code meanwhile} before the slot is assigned. */
    public void moveSlot(String key, RedisServer from, RedisServer to, Runnable meanwhile) {
        String slot = from.text("CLUSTER KEYSLOT " + key);
        to.call("CLUSTER SETSLOT " + slot + " IMPORTING " + id(from));
        from.call("CLUSTER SETSLOT " + slot + " MIGRATING " + id(to));
        Runnable moveKeys = () -> from.call("CLUSTER GETKEYSINSLOT " + slot + " 1000")
                .forEach(it -> from.call("MIGRATE 127.0.0.1 " + to.port + " " + it + " 0 60000"));
        moveKeys.run();
        meanwhile.run();
        moveKeys.run();
        Stream.of(to, from).forEach(node -> node.call("CLUSTER SETSLOT " + slot + " NODE " + id(to)));
    }

    @Override
    public void close() throws IOException {
        for (RedisServer node : all) {
            node.close();
        }
    }
}
