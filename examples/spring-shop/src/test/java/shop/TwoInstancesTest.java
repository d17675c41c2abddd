package shop;

import static cacheguard.testing.Waits.results;
import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.testing.RedisServer;
import cacheguard.testing.Waits;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** Two processes of the shop on one Redis and one database, with cacheguard and without. */
class TwoInstancesTest {
    private final HttpClient http =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final List<Process> processes = new ArrayList<>();
    private final List<Integer> ports = new ArrayList<>();

    @AutoClose
    private final RedisServer redis = RedisServer.start();

    @AfterEach
    void stop() {
        processes.forEach(process -> process.destroyForcibly().onExit().join());
    }

    /** The first opens the database's file, and serves it to the second. */
    private void startTwo(String setting) throws IOException {
        for (int number = 0; number < 2; number++) {
            int port = Waits.freePort();
            ports.add(port);
            String java = ProcessHandle.current().info().command().orElseThrow();
            processes.add(new ProcessBuilder(
                            java,
                            "-XX:TieredStopAtLevel=1",
                            "-Dh2.bindAddress=127.0.0.1",
                            "-cp",
                            System.getProperty("java.class.path"),
                            ShopApplication.class.getName(),
                            setting,
                            "--server.port=" + port,
                            "--spring.data.redis.port=" + redis.port,
                            "--shop.query-delay=1s",
                            "--cacheguard.timeout=20s",
                            "--spring.datasource.url=jdbc:h2:" + redis.directory.resolve("shop") + ";AUTO_SERVER=TRUE")
                    .redirectErrorStream(true)
                    .redirectOutput(Path.of("target", "shop-" + number + ".log").toFile())
                    .start());
            int started = number;
            waitUntil(
                    "the shop starts",
                    () -> send(started, "GET", "/queries").join().statusCode() == 200);
        }
    }

    private CompletableFuture<HttpResponse<String>> send(int number, String method, String path) {
        URI address = URI.create("http://127.0.0.1:" + ports.get(number % 2) + path);
        return http.sendAsync(
                HttpRequest.newBuilder(address)
                        .method(method, HttpRequest.BodyPublishers.noBody())
                        .build(),
                HttpResponse.BodyHandlers.ofString());
    }

    private List<HttpResponse<String>> together(int count, String method, IntFunction<String> path) {
        return results(IntStream.range(0, count)
                .mapToObj(number -> send(number, method, path.apply(number)))
                .toList());
    }

    private long queries() {
        return together(2, "GET", number -> "/queries").stream()
                .mapToLong(it -> Long.parseLong(it.body()))
                .sum();
    }

    @Test
    void withCacheguardEachKeyIsOneQueryAndNothingOldOrOversoldIsLeft() throws IOException {
        startTwo("--cacheguard.enabled=true");
        assertThat(together(100, "GET", number -> "/products/1"))
                .allMatch(it -> it.body().contains("2000"));
        assertThat(queries()).isOne();

        waitUntil(
                "the gate is built",
                () -> redis.text("CACHE.BF.ISREADY cacheguard:gate:products::").equals("1"));
        assertThat(together(100, "GET", number -> "/products/" + (1000 + number)))
                .allMatch(it -> it.statusCode() == 404);
        assertThat(queries()).isOne();

        var slowListing = send(0, "GET", "/categories/kettles");
        waitUntil("its query has read the old price", () -> queries() == 2);
        assertThat(send(1, "PUT", "/products/1/price/1800").join().statusCode()).isEqualTo(204);
        assertThat(slowListing.join().body()).contains("2000");
        assertThat(together(100, "GET", number -> number % 4 < 2 ? "/categories/kettles" : "/products/1"))
                .allMatch(it -> it.body().contains("1800"));
        assertThat(queries()).isEqualTo(4);

        assertThat(together(30, "POST", number -> "/products/2/orders"))
                .filteredOn(it -> it.statusCode() == 201)
                .hasSize(10);
    }

    @Test
    void withoutItTheSameRequestsAreManyQueries() throws IOException {
        startTwo("--cacheguard.enabled=false");
        assertThat(together(100, "GET", number -> "/products/1"))
                .allMatch(it -> it.body().contains("2000"));
        System.out.println("Queries for 100 requests, without cacheguard: " + queries());
        assertThat(queries()).isGreaterThan(1);
    }
}
