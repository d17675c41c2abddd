package cacheguard.tests;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.startMany;
import static cacheguard.testing.Waits.work;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.testing.RedisServer;
import java.io.File;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Import;

/** The other tests have every client and library at once. An application has only some. */
class ClassPathTest {
    @AutoClose
    private final RedisServer server = RedisServer.start();

    /** It runs in a process of its own, and prints what a stampede cost. */
    @EnableAutoConfiguration
    @EnableCaching
    @Import(Rows.class)
    static class Application {
        public static void main(String[] arguments) throws ClassNotFoundException {
            SpringApplicationBuilder builder = new SpringApplicationBuilder(Application.class);
            if (arguments[0].equals("redisson")) {
                builder.sources(Class.forName("cacheguard.tests.RedissonMapsTest$Maps"));
            }
            try (var context = builder.run(arguments)) {
                Rows rows = context.getBean(Rows.class);
                AtomicInteger queries = new AtomicInteger();
                results(startMany(
                        8,
                        number -> Style.PLAIN.read(rows, "k", () -> {
                            work(200);
                            return "row " + queries.incrementAndGet();
                        })));
                System.out.println("queries: " + queries);
            }
        }
    }

    @ParameterizedTest
    @CsvSource({
        "jedis, lettuce|netty|redisson",
        "lettuce, jedis|redisson",
        "redisson, lettuce|jedis|spring-data|data-redis"
    })
    void anApplicationWithOneClientIsProtected(String client, String missing) throws Exception {
        Pattern absent = Pattern.compile(missing
                + "|tomcat|servlet|web|actuator|health|metrics|micrometer-core|jpa|jdbc|orm-|hibernate|persistence");
        String classPath = Stream.of(System.getProperty("java.class.path").split(File.pathSeparator))
                .filter(entry ->
                        !absent.matcher(Path.of(entry).getFileName().toString()).find())
                .collect(Collectors.joining(File.pathSeparator));
        Process application = new ProcessBuilder(
                        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                        "-XX:TieredStopAtLevel=1",
                        "-cp",
                        classPath,
                        Application.class.getName(),
                        client,
                        "--spring.data.redis.host=127.0.0.1",
                        "--spring.data.redis.port=" + server.port,
                        "--spring.data.redis.timeout=20s",
                        "--spring.cache.type=redis")
                .redirectErrorStream(true)
                .start();
        assertThat(new String(application.getInputStream().readAllBytes(), UTF_8).lines())
                .contains("queries: 1");
        assertThat(application.waitFor()).isZero();
    }
}
