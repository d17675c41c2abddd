package cacheguard.tests;

import static cacheguard.testing.Waits.waitUntil;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import cacheguard.Cacheguard;
import cacheguard.Gate;
import cacheguard.GuardedCache;
import cacheguard.OutageException;
import cacheguard.testing.Proxy;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class GateTest extends WithServer {
    private final Set<String> table = IntStream.range(0, 2500)
            .mapToObj(Integer::toString)
            .collect(Collectors.toCollection(ConcurrentHashMap::newKeySet));
    private final AtomicInteger builds = new AtomicInteger();

    private Gate gate(Cacheguard client) {
        return client.gate("ids", 1_000_000, each -> {
            builds.incrementAndGet();
            table.forEach(each);
        });
    }

    @Test
    void oneProcessBuildsItAtStartAndAfterAFlushOrARestart() {
        Cacheguard client = client();
        Gate gate = gate(client);
        gate(client());
        GuardedCache<String> cache =
                texts(client).gate(gate, key -> key.substring(2)).build();
        for (Runnable loss : List.<Runnable>of(() -> {}, () -> server.call("FLUSHALL"), server::restart)) {
            loss.run();
            waitUntil(
                    "it is built",
                    () -> gate.isReady() && server.text("EXISTS ids:builder").equals("0"));
            assertThat(cache.get("k:made-up", NEVER)).isNull();
            assertThat(cache.get("k:2499", counting("v"))).isEqualTo("v");
        }
        assertThat(builds).hasValue(3);
        gate.around("new", () -> table.add("new"));
        assertThat(cache.get("k:new", counting("v"))).isEqualTo("v");
    }

    @Test
    void anIdThatIsAddedDuringAnOutageIsNotHidden() {
        Proxy proxy = closing(new Proxy(server));
        Cacheguard client = closing(to(proxy.url()).build());
        Gate gate = gate(client);
        GuardedCache<String> cache =
                texts(client).gate(gate, UnaryOperator.identity()).build();
        waitUntil("it is built", gate::isReady);
        proxy.cut(true);
        assertThatThrownBy(() -> gate.around("new", () -> table.add("new"))).isInstanceOf(OutageException.class);
        assertThat(table).doesNotContain("new");
        proxy.cut(false);
        waitUntil(
                "Redis is back",
                () -> assertThat(cache.get("new", counting("v"))).isEqualTo("v") != null);
        waitUntil("it is sent", () -> client.queued() == 0);
        assertThat(cache.get("made-up", NEVER)).isNull();
    }
}
