package cacheguard.tests;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;

@ExtendWith(OutputCaptureExtension.class)
class OlderBootTest {
    @EnableAutoConfiguration
    @EnableCaching
    static class Application {}

    @Test
    void theApplicationKeepsItsOwnClientAndCacheAndIsToldWhy(CapturedOutput log) {
        try (var context = new SpringApplicationBuilder(Application.class).run()) {
            assertThat(context.getBean(RedisConnectionFactory.class)).isExactlyInstanceOf(JedisConnectionFactory.class);
            assertThat(context.getBean(CacheManager.class)).isExactlyInstanceOf(RedisCacheManager.class);
            assertThat(log).containsOnlyOnce("needs Spring Boot 3.2 or later");
        }
    }
}
