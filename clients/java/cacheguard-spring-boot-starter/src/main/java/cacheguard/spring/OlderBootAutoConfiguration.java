package cacheguard.spring;

import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;

/** Says why nothing is protected on Spring Boot before 3.2. Its conditions let it be skipped on Java 8 too. */
@AutoConfiguration
@ConditionalOnMissingClass(CacheguardAutoConfiguration.SINCE_BOOT_3_2)
@ConditionalOnClass(name = "java.util.HexFormat")
@ConditionalOnProperty(name = "cacheguard.enabled", matchIfMissing = true)
public class OlderBootAutoConfiguration {
    OlderBootAutoConfiguration() {
        System.getLogger("cacheguard")
                .log(
                        System.Logger.Level.WARNING,
                        "cacheguard protects nothing, since it needs Spring Boot 3.2 or later, with spring-tx");
    }
}
