package cacheguard.spring;

import cacheguard.CacheguardException;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** The health indicator, whose types Spring Boot 3 and 4 keep in different packages. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(HealthIndicator.class)
@ConditionalOnBooleanProperty(name = "management.health.cacheguard.enabled", matchIfMissing = true)
class Boot4Health {
    @Bean
    HealthIndicator cacheguardHealthIndicator(Clients clients) {
        return () -> {
            Health.Builder health = Health.up().withDetail("queuedInvalidations", clients.queued());
            try {
                clients.check();
                return health.build();
            } catch (CacheguardException error) {
                return health.down(error).build();
            }
        };
    }
}
