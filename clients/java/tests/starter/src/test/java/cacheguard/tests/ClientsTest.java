package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import cacheguard.spring.CacheTags;
import cacheguard.spring.TagEvictions;
import cacheguard.testing.RedisServer;
import cacheguard.testing.TestCluster;
import cacheguard.testing.Waits;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.ReadFrom;
import io.lettuce.core.TimeoutOptions;
import java.io.IOException;
import java.time.Duration;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.beans.factory.support.DefaultSingletonBeanRegistry;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;

/** Each of the Redis clients, and their settings. */
@ExtendWith(OutputCaptureExtension.class)
class ClientsTest {
    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;

    private ConfigurableApplicationContext on(Clients client, String... properties) {
        return apps.with(client.configuration, Apps.join(properties, client.property()));
    }

    private static void assertProtected(Rows rows, RedisServer primary, String id) {
        assertThat(Style.PLAIN.read(rows, id, () -> {
                    String state = primary.state("rows::" + id);
                    CompletableFuture.runAsync(() -> rows.evict(id)).join();
                    return state;
                }))
                .isEqualTo("loading");
        assertThat(Style.PLAIN.read(rows, id, () -> "new")).isEqualTo("new");
        assertThat(Style.SYNC.read(rows, id, Apps.NEVER)).isEqualTo("new");
    }

    @ParameterizedTest
    @EnumSource
    void moreCallersThanAPoolHasConnectionsMakeOneQuery(Clients client) {
        var context = on(client);
        Rows rows = context.getBean(Rows.class);
        // Stock Spring has no futures on Jedis either.
        for (Style style : client == Clients.JEDIS ? List.of(Style.PLAIN, Style.SYNC) : List.of(Style.values())) {
            apps.reset();
            AtomicInteger queries = new AtomicInteger();
            assertThat(results(startMany(
                            30,
                            number -> style.read(rows, "k", () -> {
                                waitUntil(
                                        "all wait",
                                        () -> server.stat("wait") >= 29
                                                && !server.info("blocked_clients")
                                                        .equals("0"));
                                return "v" + queries.incrementAndGet();
                            }))))
                    .containsOnly("v1");
        }
        assertProtected(rows, server, "other");
        rows.evictAll();
        assertThat(server.text("DBSIZE")).isEqualTo("0");
        assertThat(context.getBean(RedisConnectionFactory.class).getClass().getSimpleName())
                .startsWithIgnoringCase(client.name());
    }

    @ParameterizedTest
    @EnumSource
    void itFollowsTheApplicationIntoACluster(Clients client) throws IOException {
        try (TestCluster cluster = new TestCluster();
                var context = on(client, "spring.data.redis.cluster.nodes=127.0.0.1:" + cluster.first.port)) {
            Rows rows = context.getBean(Rows.class);
            Map<String, RedisServer> nodes = Map.of("{a}", cluster.second, "{b}", cluster.first);
            nodes.forEach((id, node) -> {
                assertProtected(rows, node, id);
                assertThat(results(startMany(
                                2,
                                number -> Style.PLAIN.read(rows, id + "tagged", () -> {
                                    CacheTags.add("t");
                                    waitUntil(
                                            "the other waits",
                                            () -> !node.info("blocked_clients").equals("0"));
                                    return "v";
                                }))))
                        .containsOnly("v");
            });
            context.getBean(TagEvictions.class).evict("t");
            nodes.forEach((id, node) ->
                    assertThat(node.text("CACHE.GET rows::" + id + "tagged")).isEqualTo("miss"));
            rows.evictAll();
            nodes.forEach((id, node) -> assertThat(node.state("rows::" + id)).isEqualTo("absent"));
        }
    }

    @ParameterizedTest
    @EnumSource(names = {"LETTUCE", "JEDIS"})
    void itFollowsTheApplicationThroughSentinelWithItsLogin(Clients client) throws IOException {
        server.call("ACL SETUSER shop on >secret ~* &* +@all");
        try (RedisServer sentinel = RedisServer.sentinelOf(server.port);
                var context = on(
                        client,
                        "spring.data.redis.sentinel.master=main",
                        "spring.data.redis.sentinel.nodes=127.0.0.1:" + sentinel.port,
                        "spring.data.redis.username=shop",
                        "spring.data.redis.password=secret",
                        "spring.data.redis.database=3")) {
            server.call("SELECT 3");
            assertProtected(context.getBean(Rows.class), server, "k");
            assertThat(server.text("CLIENT LIST").lines().filter(line -> line.contains("cmd=cache.read")))
                    .isNotEmpty()
                    .allMatch(line -> line.contains("user=shop"));
        }
    }

    @ParameterizedTest
    @EnumSource
    void anOutageFailsEachCallAsItDoesOnStock(Clients client) {
        Map<Side, List<Object>> outcomes = new EnumMap<>(Side.class);
        for (Side side : Side.values()) {
            server.restart();
            Rows rows = side.start(
                            apps,
                            client.configuration,
                            client.property(),
                            "spring.data.redis.timeout=1s",
                            "logging.level.io.lettuce=error")
                    .getBean(Rows.class);
            rows.put("k", "v");
            waitUntil("it is put", () -> server.state("rows::k").equals("fresh"));
            waitUntil(
                    "it is a hit", () -> Style.PLAIN.read(rows, "k", Apps.NEVER).equals("v"));
            server.freeze();
            outcomes.put(
                    side,
                    Stream.<ThrowableAssert.ThrowingCallable>of(
                                    () -> rows.plain("k", Apps.NEVER),
                                    () -> rows.evict("k"),
                                    () -> rows.evictFirst("k"))
                            .<Object>map(call ->
                                    Optional.ofNullable(catchThrowable(call)).map(Object::getClass))
                            .toList());
        }
        assertThat(outcomes.get(Side.CACHEGUARD)).isEqualTo(outcomes.get(Side.STOCK));
    }

    @ParameterizedTest
    @EnumSource
    void aShortOutageFailsNothingOnLettuce(Side side) throws IOException {
        try (cacheguard.testing.Proxy proxy = new cacheguard.testing.Proxy(server);
                var context = side.start(
                        apps,
                        Apps.Application.class,
                        "spring.data.redis.url=" + proxy.url(),
                        "logging.level.io.lettuce=error")) {
            Rows rows = context.getBean(Rows.class);
            context.getBean(StringRedisTemplate.class).hasKey("connected");
            Style.PLAIN.read(rows, "k", () -> "v");
            waitUntil("it is cached", () -> server.state("rows::k").equals("fresh"));
            proxy.cut(true);
            long connections = Long.parseLong(server.info("total_connections_received"));
            var read = Waits.start(() -> Style.PLAIN.read(rows, "k", Apps.NEVER));
            waitUntil(
                    "it has tried for a while",
                    () -> Long.parseLong(server.info("total_connections_received")) > connections + 6);
            proxy.cut(false);
            assertThat(read.join()).isEqualTo("v");
        }
    }

    static class FixedTimeOut {
        @Bean
        LettuceConnectionFactory factory(Environment settings) {
            return new LettuceConnectionFactory(
                    new RedisStandaloneConfiguration(
                            "127.0.0.1", settings.getRequiredProperty("spring.data.redis.port", int.class)),
                    LettuceClientConfiguration.builder()
                            .clientOptions(ClientOptions.builder()
                                    .timeoutOptions(TimeoutOptions.enabled(Duration.ofMillis(500)))
                                    .build())
                            .build());
        }
    }

    @Test
    void aWaitOutlastsAFixedTimeOutOnOneConnection() {
        Rows rows = apps.with(FixedTimeOut.class).getBean(Rows.class);
        String token = server.lease("rows::k");
        var waiter = Waits.start(() -> Style.PLAIN.read(rows, "k", Apps.NEVER));
        waitUntil(
                "it has waited two seconds",
                () -> server.text("CLIENT LIST").matches("(?s).* age=[2-8] [^\n]*flags=b .*"));
        server.call("CACHE.ABORT rows::k " + token + " PASS 1");
        assertThat(catchThrowable(waiter::join)).hasStackTraceContaining("queried");
    }

    static class Replicated {
        @Bean
        LettuceConnectionFactory factory(Environment settings) {
            int replica = settings.getRequiredProperty("replica", int.class);
            RedisStaticMasterReplicaConfiguration listed =
                    new RedisStaticMasterReplicaConfiguration("127.0.0.1", replica);
            listed.addNode("127.0.0.1", settings.getRequiredProperty("spring.data.redis.port", int.class));
            LettuceClientConfiguration reads = LettuceClientConfiguration.builder()
                    .readFrom(ReadFrom.REPLICA_PREFERRED)
                    .build();
            return new LettuceConnectionFactory(
                    settings.getRequiredProperty("listed", boolean.class)
                            ? listed
                            : new RedisStandaloneConfiguration("127.0.0.1", replica),
                    reads);
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void aReplicasAddressLeadsToItsPrimaryAndHitsStayOnTheReplica(boolean isListed) throws IOException {
        try (RedisServer replica = RedisServer.start("replicaof 127.0.0.1 " + server.port)) {
            waitUntil(
                    "it has followed", () -> replica.info("master_link_status").equals("up"));
            try (var context = apps.with(Replicated.class, "replica=" + replica.port, "listed=" + isListed)) {
                Rows rows = context.getBean(Rows.class);
                assertProtected(rows, server, "k");
                waitUntil(
                        "the replica has it",
                        () -> replica.text("EXISTS rows::k").equals("1"));
                long hits = server.stat("hit");
                Style.PLAIN.read(rows, "k", Apps.NEVER);
                assertThat(server.stat("hit")).isEqualTo(hits);
            }
        }
    }

    static class FactoryThatIsNoBean {
        @Bean
        RedisCacheManager cacheManager(Environment settings, ConfigurableBeanFactory beans) {
            LettuceConnectionFactory factory = new LettuceConnectionFactory(
                    "127.0.0.1", settings.getRequiredProperty("spring.data.redis.port", int.class));
            factory.getStandaloneConfiguration().setDatabase(5);
            factory.afterPropertiesSet();
            ((DefaultSingletonBeanRegistry) beans).registerDisposableBean("own factory", factory);
            return RedisCacheManager.create(factory);
        }
    }

    @Test
    void aFactoryNeedNotBeABean() {
        server.call("SELECT 5");
        assertProtected(apps.with(FactoryThatIsNoBean.class).getBean(Rows.class), server, "k");
    }

    @ParameterizedTest
    @CsvSource({
        "LETTUCE, '', lacks the cacheguard module",
        "JEDIS, '', lacks the cacheguard module",
        "REDISSON, '', lacks the cacheguard module",
        "LETTUCE, cacheguard.plain-commands no, plain-commands no"
    })
    void aServerThatCannotProtectGetsStockCommandsAndOneWarning(
            Clients client, String setting, String reason, CapturedOutput output) throws IOException {
        try (RedisServer other = setting.isEmpty() ? RedisServer.bare("") : RedisServer.start(setting);
                var context = on(client, "spring.data.redis.port=" + other.port)) {
            Rows rows = context.getBean(Rows.class);
            Style.SYNC.read(rows, "k", () -> {
                CacheTags.add("t");
                return other.text("DBSIZE");
            });
            assertThat(Style.PLAIN.read(rows, "k", Apps.NEVER)).isEqualTo("0");
            context.getBean(TagEvictions.class).evict("t");
            waitUntil("the cache is cleared", () -> other.text("DBSIZE").equals("0"));
            assertThat(output.getAll().split(" WARN ")).hasSize(2);
            assertThat(output).contains("not protected, since", reason);
        }
    }

    @Test
    void anApplicationThatStartsWithoutRedisIsProtectedOnceItIsThere() {
        server.kill();
        Rows rows = apps.start().getBean(Rows.class);
        server.restart();
        AtomicInteger ids = new AtomicInteger();
        waitUntil(
                "a read takes a lease",
                () -> Style.PLAIN
                        .read(rows, "k" + ids.incrementAndGet(), () -> server.state("rows::k" + ids))
                        .equals("loading"));
    }

    @Test
    void aUserThatMayNotSendTheModulesCommandsStillCaches() {
        server.call("ACL SETUSER shop on >secret ~* &* +@connection +get +set +del +unlink +cache.hello");
        Rows rows = apps.start("spring.data.redis.username=shop", "spring.data.redis.password=secret")
                .getBean(Rows.class);
        Style.PLAIN.read(rows, "k", () -> "v");
        waitUntil("it is cached", () -> server.state("rows::k").equals("fresh"));
        assertThat(Style.PLAIN.read(rows, "k", Apps.NEVER)).isEqualTo("v");
        rows.evictFirst("k");
        waitUntil("it is evicted", () -> server.state("rows::k").equals("absent"));
    }
}
