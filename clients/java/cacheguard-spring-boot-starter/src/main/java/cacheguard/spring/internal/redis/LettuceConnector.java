package cacheguard.spring.internal.redis;

import cacheguard.internal.transport.Lettuce;
import cacheguard.internal.transport.LettuceRouter;
import cacheguard.spring.internal.proxy.Reflection;
import io.lettuce.core.ReadFrom;
import io.lettuce.core.RedisURI;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Optional;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.ReflectionUtils;

/** Reads the settings of the application's Lettuce factory. */
final class LettuceConnector {
    private LettuceConnector() {}

    static Server.Connector of(Object source) {
        LettuceConnectionFactory factory = (LettuceConnectionFactory) source;
        Optional<ReadFrom> readFrom = factory.getClientConfiguration().getReadFrom();
        List<RedisURI> members = membersOf(factory, readFrom.isPresent());
        return new Server.Connector(
                settings -> members == null
                        ? new LettuceRouter(factory::getRequiredNativeClient, settings)
                        : new LettuceRouter(factory::getRequiredNativeClient, members, settings),
                factory.getClientConfiguration().getCommandTimeout(),
                readFrom.filter(it -> it != ReadFrom.UPSTREAM && it != ReadFrom.UPSTREAM_PREFERRED)
                        .isPresent());
    }

    /**
     * The addresses among which Lettuce looks for a primary, or null if it doesn't. It throws until the factory has
     * started.
     */
    private static List<RedisURI> membersOf(LettuceConnectionFactory factory, boolean hasReadFrom) {
        List<RedisURI> seeds = Lettuce.seedsOf(factory.getRequiredNativeClient());
        if (Reflection.field(factory, "configuration") instanceof RedisStaticMasterReplicaConfiguration listed) {
            Method withSettings = ReflectionUtils.findMethod(
                    LettuceConnectionFactory.class, "createRedisURIAndApplySettings", String.class, int.class);
            return listed.getNodes().stream()
                    .map(node -> (RedisURI) Reflection.call(factory, withSettings, node.getHostName(), node.getPort()))
                    .toList();
        }
        return hasReadFrom && !factory.isClusterAware() && !factory.isRedisSentinelAware() ? seeds : null;
    }
}
