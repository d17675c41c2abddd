package cacheguard.tests;

import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.internal.transport.Futures;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import org.springframework.core.env.Environment;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** Runs a test's steps inside real web requests, behind every filter and interceptor. */
@RestController
class Requests {
    static final String[] SETTINGS = {
        "spring.main.web-application-type=servlet", "server.port=0", "server.address=127.0.0.1"
    };

    private static final HttpClient HTTP =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    private final Map<String, FutureTask<?>> steps = new ConcurrentHashMap<>();
    private final Environment settings;

    Requests(Environment settings) {
        this.settings = settings;
    }

    @GetMapping("/steps/{id}")
    void serve(@PathVariable("id") String id) {
        steps.remove(id).run();
    }

    HttpResponse<String> fetch(String path) {
        URI address = URI.create("http://127.0.0.1:" + settings.getProperty("local.server.port") + path);
        return HTTP.sendAsync(HttpRequest.newBuilder(address).build(), HttpResponse.BodyHandlers.ofString())
                .join();
    }

    /** It throws what the step throws. */
    <T> T call(Callable<T> step) {
        String id = UUID.randomUUID().toString();
        FutureTask<T> task = new FutureTask<>(step);
        steps.put(id, task);
        assertThat(fetch("/steps/" + id).statusCode()).isEqualTo(200);
        try {
            return task.get();
        } catch (ExecutionException | InterruptedException error) {
            throw Futures.rethrow(Futures.cause(error));
        }
    }

    void run(Runnable step) {
        call(Executors.callable(step));
    }
}
