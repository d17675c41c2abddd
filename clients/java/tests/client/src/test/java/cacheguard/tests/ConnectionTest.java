package cacheguard.tests;

import static cacheguard.testing.Waits.start;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.Delivery;
import cacheguard.Gate;
import cacheguard.GuardedCache;
import cacheguard.Invalidation;
import cacheguard.testing.RedisServer;
import cacheguard.testing.TestCluster;
import cacheguard.testing.Waits;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.SslOptions;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.protocol.ProtocolVersion;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ConnectionTest extends WithServer {
    @Test
    void aMissingModuleOrAWrongPasswordIsNamedAtStart() {
        RedisServer bare = closing(RedisServer.bare(""));
        assertThatThrownBy(() -> Cacheguard.connect(bare.url())).hasMessageContaining("loadmodule");
        server.call("ACL SETUSER app on >secret ~* +@all");
        assertThatThrownBy(() -> Cacheguard.connect("redis://app:wrong@127.0.0.1:" + server.port))
                .hasMessageContaining("refused the user or password")
                .hasMessageNotContaining("wrong@");
    }

    @Test
    void itConnectsWithTlsAnAclUserAndADatabase() throws Exception {
        String openssl =
                "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1";
        assertThat(new ProcessBuilder(openssl.split(" "))
                        .directory(server.directory.toFile())
                        .start()
                        .waitFor())
                .isZero();
        int port = Waits.freePort();
        RedisServer secure = closing(RedisServer.start(
                "tls-port " + port,
                "tls-auth-clients no",
                "tls-cert-file " + server.directory.resolve("cert.pem"),
                "tls-key-file " + server.directory.resolve("key.pem"),
                "user app on >secret ~goods:* +@all -@dangerous"));
        RedisClient own = closing(RedisClient.create("rediss://app:secret@127.0.0.1:" + port + "/3"));
        own.setOptions(ClientOptions.builder()
                .sslOptions(SslOptions.builder()
                        .trustManager(server.directory.resolve("cert.pem").toFile())
                        .build())
                .build());
        GuardedCache<String> cache = texts(
                        closing(Cacheguard.builder().client(own).timeout(LONG).build()))
                .local(10, LONG)
                .build();
        LocalLevelTest.keep(cache, "goods:1", "v");
        assertThat(secure.info("db3")).startsWith("keys=1");
        assertThatThrownBy(() -> cache.get("other", NEVER)).hasMessageContaining("NOPERM");
    }

    @Test
    void theApplicationsShortTimeoutCutsNoWaitAndResp2IsRefusedOnlyForALocalLevel() {
        RedisClient own = closing(RedisClient.create(server.url() + "?timeout=1s"));
        own.setOptions(ClientOptions.builder()
                .protocolVersion(ProtocolVersion.RESP2)
                .timeoutOptions(TimeoutOptions.enabled())
                .build());
        Cacheguard client =
                closing(Cacheguard.builder().client(own).timeout(LONG).build());
        assertThatThrownBy(() -> texts(client).local(10, LONG).build()).hasMessageContaining("RESP3");
        server.call("CACHE.GETORMARK k LEASE 2500");
        assertThat(texts(client).build().get("k", counting("v"))).isEqualTo("v");
        assertThat(server.info("cmdstat_cache.getormark")).startsWith("calls=3,");
    }

    private void waitForService(GuardedCache<String> cache, RedisServer promoted, String key) {
        waitUntil("loads reach the new primary", () -> {
            cache.get(key, counting("v"));
            return promoted.state(key).equals("fresh") && promoted.info("role").equals("master");
        });
        LocalLevelTest.keep(cache, key + ":kept", "old");
        promoted.call("DEL " + key + ":kept");
        LocalLevelTest.waitForChange(cache, key + ":kept");
    }

    @ParameterizedTest
    @ValueSource(strings = {"crash", "silence", "demotion"})
    void underSentinelReadsAndLoadsWorkAgainAfterAPromotion(String fault) {
        RedisServer replica = closing(RedisServer.start("replicaof 127.0.0.1 " + server.port));
        waitUntil(
                "the replica is linked",
                () -> replica.info("master_link_status").equals("up"));
        RedisServer sentinel = closing(RedisServer.sentinelOf(server.port));
        waitUntil(
                "the sentinel knows the replica",
                () -> sentinel.call("SENTINEL REPLICAS main").toString().contains("master-link-status, ok"));
        String url = "redis-sentinel://127.0.0.1:" + sentinel.port + "?sentinelMasterId=main";
        GuardedCache<String> cache =
                texts(closing(Cacheguard.connect(url))).local(10, LONG).build();
        LocalLevelTest.keep(cache, "before", "v");
        server.lease("awaited");
        var waiter = start(() -> cache.get("awaited", counting("v"))).exceptionally(error -> "sent away");
        waitForStat("waiters", 1);
        switch (fault) {
            case "crash" -> server.kill();
            case "silence" -> server.freeze();
            default -> server.call("PING");
        }
        sentinel.call("SENTINEL FAILOVER main");
        waitUntil("the replica is promoted", () -> sentinel.log().contains("+switch-master"));
        if (fault.equals("demotion")) {
            server.call("REPLICAOF 127.0.0.1 " + replica.port);
        }
        waitForService(cache, replica, "k");
        replica.call("DEL awaited");
        assertThat(waiter.join()).isIn("v", "sent away");
    }

    @ParameterizedTest
    @ValueSource(strings = {"crash", "silence", "demotion"})
    void inAClusterReadsAndLoadsWorkAgainAfterAPromotion(String fault) {
        TestCluster cluster = closing(new TestCluster());
        Cacheguard client = closing(
                Cacheguard.builder().url(cluster.first.url()).cluster(true).build());
        GuardedCache<String> cache = texts(client).local(10, LONG).build();
        LocalLevelTest.keep(cache, "{b}before", "old");
        waitUntil("the replica has it", () -> cluster.replica.text("DBSIZE").equals("1"));
        if (!fault.equals("demotion")) {
            (fault.equals("crash") ? (Runnable) cluster.first::kill : (Runnable) cluster.first::freeze).run();
            assertThat(cache.invalidateTag("t")).isEqualTo(Delivery.QUEUED);
            waitUntil(
                    "the other shard serves",
                    () -> cache.get("{a}other", counting("v")).equals("v"));
        }
        cluster.replica.call("CLUSTER FAILOVER TAKEOVER");
        waitForService(cache, cluster.replica, "{b}k");
        waitUntil("nothing is queued", () -> client.queued() == 0);
        assertThat(cluster.replica.state("{b}before")).isEqualTo(fault.equals("demotion") ? "fresh" : "absent");
    }

    @Test
    void inAClusterPagesGatesTagsAndPrefixesReachEveryNodeWhileASlotMovesToANewOne() {
        TestCluster cluster = closing(new TestCluster());
        RedisServer empty = cluster.addEmptyPrimary();
        Cacheguard client = closing(to(cluster.second.url()).cluster(true).build());
        Gate gate = client.gate(
                "{b}ids",
                100_000,
                each -> IntStream.range(0, 9).mapToObj(Integer::toString).forEach(each));
        GuardedCache<String> cache = texts(client)
                .gate(gate, key -> key.substring(3))
                .local(10, LONG)
                .build();
        waitUntil("the gate is built", gate::isReady);
        List<String> keys = List.of("{a}1", "{b}1", "{a}ghost", "{b}ghost");
        assertThat(texts(client)
                        .gate(gate, key -> key.substring(3))
                        .build()
                        .getAll(keys, missing -> {
                            missing.values().forEach(load -> load.tag("t"));
                            return missing.keySet().stream().collect(Collectors.toMap(key -> key, key -> "old"));
                        })
                        .rows())
                .containsOnlyKeys("{a}1", "{b}1");
        LocalLevelTest.keep(cache, "{b}1", "old");
        cluster.moveSlot("b", cluster.first, empty, () -> {
            assertThat(cache.get("{b}2", counting("v"))).isEqualTo("v");
            cache.invalidateTag("t");
        });
        assertThat(List.of(empty.state("{b}1"), cluster.second.state("{a}1"), empty.state("{b}2")))
                .containsExactly("absent", "absent", "fresh");
        LocalLevelTest.keep(cache, "{b}3", "old");
        empty.call("DEL {b}3");
        LocalLevelTest.waitForChange(cache, "{b}3");
        cache.put("{a}4", "v");
        client.invalidatePrefix("{", Invalidation.HARD);
        assertThat(List.of(empty.state("{b}2"), cluster.second.state("{a}4"))).containsOnly("absent");
    }
}
