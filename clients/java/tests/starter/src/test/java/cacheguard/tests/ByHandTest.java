package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.waitUntil;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import cacheguard.testing.RedisServer;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.connection.DataType;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.RedisOperations;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.core.SessionCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.ValueOperations;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Hand-written {@code get}, query and {@code set}, and the locks, counters and codes that such code keeps. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class ByHandTest {
    private static final Duration HOUR = Duration.ofHours(1);

    @AutoClose
    private final Apps apps = new Apps();

    private final RedisServer server = apps.server;
    private final Map<List<Object>, ConfigurableApplicationContext> instances = new HashMap<>();
    private ConfigurableApplicationContext context;
    private StringRedisTemplate redis;
    private ValueOperations<String, String> values;
    private Requests requests;
    private TransactionTemplate transaction;

    static Stream<Arguments> everyWay() {
        return Stream.concat(
                Stream.of(Arguments.of(Side.STOCK, Clients.LETTUCE)),
                Stream.of(Clients.values()).map(it -> Arguments.of(Side.CACHEGUARD, it)));
    }

    private void begin(Side side, Clients client) {
        context = instances.computeIfAbsent(
                List.of(side, client),
                it -> side.start(
                        apps,
                        client.configuration,
                        Apps.join(
                                Requests.SETTINGS,
                                client.property(),
                                "spring.main.sources=" + Requests.class.getName())));
        redis = context.getBean(StringRedisTemplate.class);
        values = redis.opsForValue();
        requests = context.getBean(Requests.class);
        transaction = new TransactionTemplate(context.getBean(PlatformTransactionManager.class));
        apps.reset();
    }

    private String read(String key, Supplier<String> query) {
        String row = values.get(key);
        if (row == null) {
            row = query.get();
            values.set(key, row, HOUR);
        }
        return row;
    }

    private void inTransaction(Runnable work) {
        requests.run(() -> transaction.executeWithoutResult(status -> work.run()));
    }

    private void assertStaysOnlyOnStock(Side side, String key) {
        assertThat(server.ttl(key) > 100 || server.ttl(key) == -1).isEqualTo(side == Side.STOCK);
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aSetCannotUndoADelete(Side side, Clients client) {
        begin(side, client);
        Function<String, String> oldRow = key -> {
            requests.call(() -> redis.delete(key));
            redis.execute(RedisScript.of("return redis.call('incr', KEYS[1])", Long.class), List.of("rate"));
            return "old";
        };
        // The second of each has a shape that was learned.
        for (String id : List.of("1", "2")) {
            requests.call(() -> read("user:" + id, () -> oldRow.apply("user:" + id)));
            assertStaysOnlyOnStock(side, "user:" + id);
            requests.run(() -> {
                assertThat(values.multiGet(List.of("page:" + id, "line:" + id))).containsOnlyNulls();
                values.multiSet(Map.of("page:" + id, oldRow.apply("page:" + id), "line:" + id, "kept"));
            });
            assertStaysOnlyOnStock(side, "page:" + id);
            assertThat(server.ttl("line:" + id)).isEqualTo(-1);
            requests.run(() -> {
                assertThat(redis.hasKey("menu:" + id)).isFalse();
                values.set("menu:" + id, oldRow.apply("menu:" + id));
            });
        }
        assertStaysOnlyOnStock(side, "menu:2");
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    @SuppressWarnings("unchecked")
    void norCanOneWhoseKeyIsNoText(Side side, Clients client) {
        begin(side, client);
        RedisTemplate<Object, Object> binary = context.getBean("redisTemplate", RedisTemplate.class);
        for (int id : List.of(1, 2)) {
            requests.run(() -> {
                assertThat(binary.opsForValue().get(id)).isNull();
                if (id == 1) {
                    requests.call(() -> binary.delete(id));
                }
                binary.opsForValue().set(id, "row", HOUR);
            });
        }
        assertThat(binary.getExpire(1) > 1).isEqualTo(side == Side.STOCK);
        assertThat(requests.call(() -> binary.opsForValue().get(2)))
                .isEqualTo(binary.opsForValue().get(2))
                .isEqualTo("row");
    }

    @ParameterizedTest
    @EnumSource
    void aLearnedShapeMakesOthersWaitAndAKeyThatIsNeverSetDoesNot(Clients client) {
        begin(Side.CACHEGUARD, client);
        assertThat(requests.call(() -> read("goods:1", () -> server.state("goods:1"))))
                .isEqualTo("absent");
        AtomicInteger queries = new AtomicInteger();
        assertThat(results(startMany(
                        20,
                        number -> requests.call(() -> read("goods:2", () -> {
                            queries.incrementAndGet();
                            waitUntil("all have asked", () -> server.stat("wait") + queries.get() >= 20);
                            return "v";
                        })))))
                .containsOnly("v");
        assertThat(queries).hasValueLessThan(10);
        assertThat(server.ttl("goods:2")).isGreaterThan(HOUR.minusMinutes(2).toMillis());
        requests.run(() -> IntStream.range(0, 3)
                .forEach(id -> assertThat(values.get("banned:" + id)).isNull()));
        assertThat(redis.keys("*")).containsOnly("goods:1", "goods:2");
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aRowThatIsSetBeforeTheDeletersCommitDoesNotStay(Side side, Clients client) {
        begin(side, client);
        // The second is missing, as after another writer's delete.
        server.call("SET article:1 old");
        for (String key : List.of("article:1", "unheard-of:2")) {
            inTransaction(() -> {
                assertThat(redis.delete(key)).isEqualTo(key.endsWith("1"));
                requests.call(() -> read(key, () -> "old"));
            });
            assertThat(values.get(key)).isEqualTo(side == Side.STOCK ? "old" : null);
        }
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void aLockHasOneHolder(Side side, Clients client) {
        begin(side, client);
        AtomicInteger holders = new AtomicInteger();
        assertThat(results(startMany(
                        6,
                        number -> IntStream.range(0, 25).allMatch(turn -> {
                            while (!values.setIfAbsent("lock:1", "held", HOUR)) {
                                Thread.onSpinWait();
                            }
                            boolean isAlone = holders.incrementAndGet() == 1 && "held".equals(values.get("lock:1"));
                            holders.decrementAndGet();
                            return transaction.execute(status -> redis.delete("lock:1")) && isAlone;
                        }))))
                .containsOnly(true);
        apps.assertNoLeaseIsLeft();
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void countersAndCodesAreKept(Side side, Clients client) {
        begin(side, client);
        for (int turn = 0; turn < 3; turn++) {
            requests.run(() -> transaction.executeWithoutResult(status -> {
                String failures = values.get("failures:7");
                values.set("failures:7", Integer.toString(failures == null ? 1 : Integer.parseInt(failures) + 1), HOUR);
                values.increment("visits:7");
                status.setRollbackOnly();
            }));
        }
        assertThat(values.multiGet(List.of("failures:7", "visits:7"))).containsOnly("3");
        values.set("code:1", "first");
        inTransaction(() -> {
            redis.delete("code:1");
            requests.run(() -> values.set("code:1", "another's", HOUR));
            values.get("code:2");
            redis.delete("code:2");
            values.set("code:2", "its own", HOUR);
        });
        assertThat(Stream.of("code:1", "code:2", "failures:7").map(server::ttl)).allMatch(left -> left > 3_000_000);
        assertThat(results(startMany(
                        8, number -> requests.call(() -> transaction.execute(status -> redis.delete("code:1"))))))
                .containsOnlyOnce(true);
    }

    @ParameterizedTest
    @MethodSource("everyWay")
    void otherTypesTransactionsAndPipelinesWorkAsBefore(Side side, Clients client) {
        begin(side, client);
        for (int turn = 0; turn < 2; turn++) {
            inTransaction(() -> {
                redis.delete(List.of("cart:1", "queue:1"));
                redis.opsForHash().put("cart:1", "item", "1");
                requests.run(() -> redis.opsForList().rightPush("queue:1", "job"));
            });
            assertThat(Stream.of("cart:1", "queue:1").map(redis::type)).containsExactly(DataType.HASH, DataType.LIST);
        }
        assertThatThrownBy(() -> requests.call(() -> values.get("cart:1")))
                .hasSameClassAs(catchThrowable(() -> values.get("cart:1")));
        requests.run(() -> {
            assertThat(values.get("k")).isNull();
            assertThat(redis.execute(new SessionCallback<List<Object>>() {
                        @Override
                        public <K, V> List<Object> execute(RedisOperations<K, V> operations) {
                            redis.multi();
                            values.set("k", "queued");
                            assertThat(values.get("k")).isNull();
                            assertThat(server.text("EXISTS k")).isEqualTo("0");
                            return redis.exec();
                        }
                    }))
                    .endsWith("queued");
            assertThat(redis.executePipelined((RedisCallback<Object>)
                            connection -> connection.stringCommands().get("k".getBytes(UTF_8))))
                    .containsExactly("queued");
            try (RedisConnection own =
                    context.getBean(RedisConnectionFactory.class).getConnection()) {
                assertThat(own.getClass().getSimpleName()).startsWithIgnoringCase(client.name());
                assertThat(own.ping()).isEqualTo("PONG");
            }
        });
    }
}
