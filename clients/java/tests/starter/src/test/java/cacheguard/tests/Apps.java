package cacheguard.tests;

import static cacheguard.testing.Waits.waitUntil;
import static cacheguard.testing.Waits.work;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.spring.CacheguardAutoConfiguration;
import cacheguard.testing.RedisServer;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.connection.ReactiveRedisConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Instances of an application that has the starter on its class path, and knows nothing of it. */
final class Apps implements AutoCloseable {
    static final Callable<String> NEVER = () -> {
        throw new AssertionError("queried");
    };

    /** It takes seconds to start, and most tests don't need it. */
    static final String JPA = "org.springframework.boot.autoconfigure.orm.jpa.HibernateJpaAutoConfiguration,"
            + "org.springframework.boot.hibernate.autoconfigure.HibernateJpaAutoConfiguration";

    final RedisServer server = RedisServer.start();
    private final List<ConfigurableApplicationContext> started = new ArrayList<>();

    @Configuration(proxyBeanMethods = false)
    @EnableAutoConfiguration
    @EnableCaching
    static class Application {
        @Bean
        Rows rows() {
            return new Rows();
        }
    }

    ConfigurableApplicationContext start(String... properties) {
        return with(Application.class, properties);
    }

    ConfigurableApplicationContext with(Class<?> more, String... properties) {
        ConfigurableApplicationContext context = new SpringApplicationBuilder(Application.class, more)
                .properties(
                        "spring.data.redis.host=127.0.0.1",
                        "spring.data.redis.port=" + server.port,
                        "spring.cache.type=redis")
                .properties(
                        "spring.cache.redis.time-to-live=10m",
                        "spring.data.redis.timeout=20s",
                        "spring.autoconfigure.exclude=" + JPA)
                .properties(
                        "spring.main.web-application-type=none",
                        "spring.main.banner-mode=off",
                        "spring.data.jpa.repositories.enabled=false",
                        "spring.data.redis.repositories.enabled=false",
                        "logging.level.cacheguard=info",
                        "logging.level.root=warn")
                .properties(properties)
                .run();
        started.add(context);
        return context;
    }

    static String[] join(String[] properties, String... more) {
        return Stream.concat(Stream.of(properties), Stream.of(more)).toArray(String[]::new);
    }

    void reset() {
        started.stream()
                .filter(context -> context.isActive() && isStock(context))
                .flatMap(context -> context.getBeanProvider(LettuceConnectionFactory.class).stream())
                .filter(factory -> factory.getPort() == server.port)
                .forEach(Apps::awaitBackgroundWrites);
        server.call("FLUSHALL");
        server.call("CACHE.RESETSTATS");
        server.call("CACHE.POLICY DEL rows::");
        // A row's age is rounded up, and mustn't reach back over the flush.
        work(3);
    }

    private static boolean isStock(ConfigurableApplicationContext context) {
        return context.getBeanNamesForType(CacheguardAutoConfiguration.class).length == 0;
    }

    /** Stock Spring Data 4 writes on the shared reactive connection without waiting, and replies come in order. */
    private static void awaitBackgroundWrites(LettuceConnectionFactory factory) {
        try (ReactiveRedisConnection connection = factory.getReactiveConnection()) {
            connection.ping().block();
        }
    }

    /** A lease that had been left would run out in the end, and be counted. */
    void assertNoLeaseIsLeft() {
        waitUntil("no load is in flight", () -> server.stat("loads_in_flight") == 0);
        assertThat(server.stat("leases_expired")).isZero();
        assertThat(server.stat("kept_changes")).isZero();
    }

    @Override
    public void close() throws IOException {
        started.forEach(ConfigurableApplicationContext::close);
        server.close();
    }
}
