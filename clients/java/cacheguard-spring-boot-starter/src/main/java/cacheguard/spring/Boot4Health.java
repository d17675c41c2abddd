package cacheguard.spring;

import java.util.Map;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** The health indicator, whose types Spring Boot 3 and 4 keep in different packages. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(HealthIndicator.class)
@ConditionalOnProperty(name = "management.health.cacheguard.enabled", matchIfMissing = true)
class Boot4Health {
    @Bean
    HealthIndicator cacheguardHealthIndicator(Installer installer) {
        return () -> {
            Map<String, Object> details = Report.healthOf(installer.protections.servers);
            return (details.containsKey("error") ? Health.unknown() : Health.up())
                    .withDetails(details)
                    .build();
        };
    }
}
