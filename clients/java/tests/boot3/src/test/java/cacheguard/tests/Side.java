package cacheguard.tests;

import java.util.stream.Stream;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * A test that takes one runs twice: on Spring's own cache, which shows that the test is sound, and with the starter.
 */
enum Side {
    STOCK("spring.autoconfigure.exclude=cacheguard.spring.CacheguardAutoConfiguration"),
    CACHEGUARD("cacheguard.enabled=true");

    private final String property;

    Side(String property) {
        this.property = property;
    }

    ConfigurableApplicationContext start(Apps apps, Class<?> configuration, String... properties) {
        return apps.with(
                configuration,
                Stream.concat(Stream.of(property), Stream.of(properties)).toArray(String[]::new));
    }
}
