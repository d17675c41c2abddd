package cacheguard.spring;

import cacheguard.Cacheguard;
import io.micrometer.core.instrument.MeterRegistry;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.cache.CacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Protects the caches of every {@code RedisCacheManager}, unless {@code cacheguard.enabled} is false. */
@AutoConfiguration
@ConditionalOnClass(RedisCacheManager.class)
@EnableConfigurationProperties(CacheguardProperties.class)
public class CacheguardAutoConfiguration {
    // These exist even when it is turned off, so that the code that uses them still starts.

    @Bean
    TagEvictions cacheguardTagEvictions(ObjectProvider<CacheManager> managers, CacheguardProperties properties) {
        return new TagEvictions(managers::stream, properties.isEnabled());
    }

    @Bean
    Clients cacheguardClients(CacheguardProperties properties) {
        return new Clients(properties);
    }

    @Bean(destroyMethod = "")
    @Lazy
    @ConditionalOnMissingBean
    Cacheguard cacheguard(Clients clients, RedisConnectionFactory factory) {
        return clients.of(factory);
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnBooleanProperty(name = "cacheguard.enabled", matchIfMissing = true)
    @Import({Boot3Health.class, Boot4Health.class})
    static class Enabled {
        @Bean
        static Installer cacheguardInstaller() {
            return new Installer();
        }

        @Configuration(proxyBeanMethods = false)
        @ConditionalOnClass(MeterRegistry.class)
        static class Metrics {
            @Bean
            ManagerCaches.MetricsBinder cacheguardMetricsBinder(ObjectProvider<MeterRegistry> registries) {
                return new MicrometerBinder(registries);
            }
        }

        @Configuration(proxyBeanMethods = false)
        @ConditionalOnWebApplication
        static class Web {
            @Bean
            RefusalAdvice cacheguardRefusalAdvice() {
                return new RefusalAdvice();
            }
        }
    }
}
