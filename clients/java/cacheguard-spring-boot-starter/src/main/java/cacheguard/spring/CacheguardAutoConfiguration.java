package cacheguard.spring;

import cacheguard.Cacheguard;
import cacheguard.CacheguardBuilder;
import cacheguard.spring.internal.cache.Protections;
import cacheguard.spring.internal.cache.ResultAdvisor;
import cacheguard.spring.internal.work.RequestFilter;
import cacheguard.spring.internal.work.Tasks;
import io.lettuce.core.RedisClient;
import io.micrometer.core.instrument.MeterRegistry;
import java.util.Optional;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.actuate.endpoint.annotation.Endpoint;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Role;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Protects the application's Redis caches and templates, unless {@code cacheguard.enabled} is false. */
// Of advisors with the same order, the one that is registered last runs innermost.
@AutoConfiguration(
        afterName = {
            "org.springframework.boot.autoconfigure.transaction.TransactionAutoConfiguration",
            "org.springframework.boot.transaction.autoconfigure.TransactionAutoConfiguration"
        })
@ConditionalOnClass(name = CacheguardAutoConfiguration.SINCE_BOOT_3_2)
@EnableConfigurationProperties(CacheguardProperties.class)
public class CacheguardAutoConfiguration {
    static final String SINCE_BOOT_3_2 = "org.springframework.transaction.TransactionExecutionListener";

    // These exist even when it is turned off, so that the code that uses them still starts.

    @Bean
    TagEvictions cacheguardTagEvictions(
            ObjectProvider<CacheManager> managers,
            ObjectProvider<Installer> installer,
            CacheguardProperties properties) {
        Protections protections =
                installer.stream().map(it -> it.protections).findFirst().orElse(null);
        return new TagEvictions(managers::stream, protections, properties);
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass({LettuceConnectionFactory.class, RedisClient.class})
    static class PlainApi {
        @Bean
        @Lazy
        @ConditionalOnMissingBean
        Cacheguard cacheguard(LettuceConnectionFactory factory, CacheguardProperties properties) {
            CacheguardBuilder builder = Cacheguard.builder()
                    .client(factory::getRequiredNativeClient)
                    .maxWaiters(properties.getMaxWaiters())
                    .maxOutageLoads(properties.getMaxOutageLoads());
            Optional.ofNullable(properties.getTimeout()).ifPresent(builder::timeout);
            return builder.build();
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnProperty(name = "cacheguard.enabled", matchIfMissing = true)
    @Import({Boot3Health.class, Boot4Health.class})
    static class Enabled {
        @Bean
        static Installer cacheguardInstaller(ConfigurableListableBeanFactory beans, Environment environment) {
            return new Installer(beans, environment);
        }

        @Bean
        static Tasks cacheguardTasks() {
            return new Tasks();
        }

        @Bean
        @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
        static ResultAdvisor cacheguardResultAdvisor(ObjectProvider<CacheOperationSource> operations) {
            return new ResultAdvisor(operations.getIfUnique());
        }

        @Configuration(proxyBeanMethods = false)
        @ConditionalOnClass(MeterRegistry.class)
        static class Metrics {
            @Bean
            Settings.MetricsBinder cacheguardMetricsBinder(ObjectProvider<MeterRegistry> registries) {
                return new MicrometerBinder(registries);
            }
        }

        @Configuration(proxyBeanMethods = false)
        @ConditionalOnClass(Endpoint.class)
        static class Actuator {
            @Bean
            ReportEndpoint cacheguardEndpoint(Installer installer) {
                return new ReportEndpoint(installer.report);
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

        @Configuration(proxyBeanMethods = false)
        @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
        static class Servlets {
            @Bean
            RequestFilter cacheguardRequestFilter() {
                return new RequestFilter();
            }
        }
    }
}
