package cacheguard.internal.transport;

import cacheguard.OutageException;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.cluster.models.partitions.ClusterPartitionParser;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode.NodeFlag;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/**
 * Believes the first node that reaches most of the primaries. Lettuce's own refresh waits for every silent node, may
 * believe one that is cut off, and ignores host names.
 */
final class ClusterFinder extends Finder<StatefulRedisConnection<String, String>> {
    private final RedisClient client;
    private final List<RedisURI> seeds;
    private List<String> seen;

    ClusterFinder(RedisClient client, List<RedisURI> seeds, Duration timeout) {
        super(seeds, timeout);
        this.client = client;
        this.seeds = seeds;
    }

    @Override
    StatefulRedisConnection<String, String> connect(RedisURI address) {
        return client.connect(address);
    }

    @Override
    Found ask(StatefulRedisConnection<String, String> node, boolean inDoubt) {
        RedisURI own = informants.get(0);
        // A node that doesn't know its own address gives none.
        String text = node.sync().clusterNodes().replaceAll("(?m)^(\\w+) :(?=[1-9])", "$1 " + own.getHost() + ":");
        List<RedisClusterNode> owners = ClusterPartitionParser.parse(text).stream()
                .filter(it -> !it.getSlots().isEmpty())
                .toList();
        if (owners.isEmpty()
                || seen != null
                        && 2 * owners.stream().filter(ClusterFinder::isReached).count() <= owners.size()) {
            throw new OutageException("no node reaches most of the cluster's primaries", null);
        }
        List<String> lines = text.replaceAll("myself,| \\d+ \\d+ \\d+ \\w*connected| \\[.*", "")
                .lines()
                .sorted()
                .toList();
        if (lines.equals(seen)) {
            return null;
        }
        List<?> first = (List<?>) ((List<?>) node.sync().clusterSlots().get(0)).get(2);
        if (text.matches("(?s).*@\\d+,\\Q" + first.get(0) + "\\E[, ].*")) {
            text = text.replaceAll(" \\S+(:\\d+@\\d+),([^,\\s]+)", " $2$1");
        }
        List<RedisClusterNode> members = new ArrayList<>(ClusterPartitionParser.parse(text));
        members.removeIf(member -> member.getUri() == null || member.is(NodeFlag.NOADDR));
        members.forEach(it ->
                it.setUri(Lettuce.at(own, it.getUri().getHost(), it.getUri().getPort())));
        informants.clear();
        Stream.of(Stream.of(own), members.stream().map(RedisClusterNode::getUri), seeds.stream())
                .flatMap(it -> it)
                .distinct()
                .forEach(informants::add);
        seen = lines;
        return new Found(
                null,
                members.stream()
                        .filter(it -> it.is(NodeFlag.UPSTREAM)
                                && (isReached(it) || !it.getSlots().isEmpty()))
                        .toList());
    }

    private static boolean isReached(RedisClusterNode member) {
        return !member.is(NodeFlag.FAIL) && !member.is(NodeFlag.EVENTUAL_FAIL);
    }
}
