package cacheguard.tests;

import org.springframework.context.ConfigurableApplicationContext;

/**
 * A test that takes one runs twice: on Spring's own cache, which shows that the test is sound, and with the starter.
 */
enum Side {
    STOCK("cacheguard.spring.CacheguardAutoConfiguration"),
    CACHEGUARD("none");

    final String excluded;

    Side(String excluded) {
        this.excluded = excluded;
    }

    ConfigurableApplicationContext start(Apps apps, Class<?> configuration, String... properties) {
        return apps.with(
                configuration, Apps.join(properties, "spring.autoconfigure.exclude=" + excluded + "," + Apps.JPA));
    }
}
