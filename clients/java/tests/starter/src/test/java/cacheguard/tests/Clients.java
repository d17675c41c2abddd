package cacheguard.tests;

import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.redisson.spring.data.connection.RedissonConnectionFactory;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.core.env.Environment;

/** The Redis clients that an application may be on. */
enum Clients {
    LETTUCE(Apps.Application.class),
    JEDIS(Apps.Application.class),
    REDISSON(OnRedisson.class);

    final Class<?> configuration;

    Clients(Class<?> configuration) {
        this.configuration = configuration;
    }

    String property() {
        return "spring.data.redis.client-type=" + (this == JEDIS ? "jedis" : "lettuce");
    }

    static class RedissonItself {
        @Bean(destroyMethod = "shutdown")
        RedissonClient redisson(Environment settings) {
            Config config = new Config().setNettyThreads(2);
            String node = settings.getProperty("spring.data.redis.cluster.nodes");
            if (node != null) {
                config.useClusterServers().addNodeAddress("redis://" + node).setMasterConnectionMinimumIdleSize(1);
            } else {
                config.useSingleServer()
                        .setAddress("redis://127.0.0.1:" + settings.getProperty("spring.data.redis.port"))
                        .setTimeout(
                                (int) DurationStyle.detectAndParse(settings.getProperty("spring.data.redis.timeout"))
                                        .toMillis())
                        .setRetryAttempts(0)
                        .setConnectionMinimumIdleSize(1);
            }
            return Redisson.create(config);
        }
    }

    @Import(RedissonItself.class)
    static class OnRedisson {
        @Bean
        RedissonConnectionFactory redisConnectionFactory(RedissonClient redisson) {
            return new RedissonConnectionFactory(redisson);
        }
    }
}
