package cacheguard.tests;

import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.GuardedCache;
import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.SslOptions;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.protocol.ProtocolVersion;
import java.lang.module.ModuleDescriptor;
import java.lang.module.ModuleFinder;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;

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
    void theApplicationsClusterClientGivesItsPassword() {
        RedisServer node = closing(RedisServer.start("cluster-enabled yes", "cluster-port " + Waits.freePort()));
        node.call("CLUSTER ADDSLOTSRANGE 0 16383");
        waitUntil("it serves", () -> node.text("CLUSTER INFO").contains("cluster_state:ok"));
        node.call("CONFIG SET requirepass secret");
        RedisClusterClient own = closing(RedisClusterClient.create("redis://secret@127.0.0.1:" + node.port));
        Cacheguard client =
                closing(Cacheguard.builder().client(own).timeout(LONG).build());
        LocalLevelTest.keep(texts(client).local(10, LONG).build(), "k", "v");
    }

    @Test
    void aSentinelUrlMayBeInLettucesForm() {
        RedisServer sentinel = closing(RedisServer.sentinelOf(server.port));
        String url = "redis-sentinel://127.0.0.1:" + sentinel.port + "/2?sentinelMasterId=main";
        texts(closing(to(url).build())).build().put("k", "v");
        assertThat(server.info("db2")).startsWith("keys=1");
        assertThatThrownBy(() -> to(url.replace("=main", "=other")).build())
                .hasMessageContaining("no primary named other");
    }

    @Test
    void theJarExportsOnlyItsApi() throws Exception {
        Path jar = Path.of(Cacheguard.class
                .getProtectionDomain()
                .getCodeSource()
                .getLocation()
                .toURI());
        assertThat(ModuleFinder.of(jar)
                        .find("cacheguard")
                        .orElseThrow()
                        .descriptor()
                        .exports())
                .filteredOn(export -> !export.isQualified())
                .extracting(ModuleDescriptor.Exports::source)
                .containsExactly("cacheguard");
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
}
