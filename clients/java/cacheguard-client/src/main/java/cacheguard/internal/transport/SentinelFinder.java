package cacheguard.internal.transport;

import cacheguard.CacheguardException;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.sentinel.api.StatefulRedisSentinelConnection;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.function.Predicate;
import java.util.function.Supplier;

/** Believes the first Sentinel that names no replica. */
final class SentinelFinder extends Finder<StatefulRedisSentinelConnection<String, String>> {
    private final Supplier<RedisClient> client;
    private final RedisURI seed;
    private final Predicate<RedisURI> isReplica;
    private RedisURI primary;

    SentinelFinder(Supplier<RedisClient> client, RedisURI seed, Duration timeout, Predicate<RedisURI> isReplica) {
        super(seed.getSentinels(), timeout);
        this.client = client;
        this.seed = seed;
        this.isReplica = isReplica;
    }

    @Override
    StatefulRedisSentinelConnection<String, String> connect(RedisURI address) {
        return client.get().connectSentinel(address);
    }

    @Override
    Found ask(StatefulRedisSentinelConnection<String, String> sentinel, boolean inDoubt) {
        if (!(sentinel.sync().getMasterAddrByName(seed.getSentinelMasterId()) instanceof InetSocketAddress named)) {
            throw new CacheguardException("Sentinel knows no primary named " + seed.getSentinelMasterId(), null);
        }
        RedisURI before = primary;
        primary = Lettuce.at(seed, named.getHostString(), named.getPort());
        if ((inDoubt || !primary.equals(before)) && isReplica.test(primary)) {
            primary = null;
            throw Errors.replaced();
        }
        return primary.equals(before) ? null : new Found(primary, List.of());
    }
}
