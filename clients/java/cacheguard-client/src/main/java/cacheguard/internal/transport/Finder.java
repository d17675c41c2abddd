package cacheguard.internal.transport;

import cacheguard.CacheguardException;
import cacheguard.OutageException;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.models.partitions.ClusterPartitionParser;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode.NodeFlag;
import io.lettuce.core.codec.ByteArrayCodec;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Asks one Sentinel or node after another where the primaries are. It blocks. */
final class Finder {
    /** So that one silent server doesn't hide a failover for a whole time-out. */
    private static final Duration FIRST_TRY = Duration.ofSeconds(1);

    private final Supplier<RedisClient> client;
    private final boolean isCluster;
    private final RedisURI primary;
    private final List<RedisURI> seeds;
    private final Router.Settings settings;
    private final Function<RedisURI, CompletableFuture<List<Object>>> roleOf;
    private List<RedisURI> informants;
    private volatile Connection informant;
    private Duration patience;
    private Object seen;

    /** A cluster has {@code shards} in place of a primary. */
    record Found(RedisURI primary, List<RedisClusterNode> shards) {}

    Finder(
            Supplier<RedisClient> client,
            List<RedisURI> given,
            boolean isCluster,
            Router.Settings settings,
            Function<RedisURI, CompletableFuture<List<Object>>> roleOf) {
        this.client = client;
        this.isCluster = isCluster;
        primary = given.get(0);
        seeds = primary.getSentinels().isEmpty() ? given : primary.getSentinels();
        informants = new ArrayList<>(seeds);
        this.settings = settings;
        this.roleOf = roleOf;
    }

    /** Null if nothing has changed. */
    Found find(boolean inDoubt) {
        RuntimeException failure = null;
        for (int left = informants.size(); left >= 0; left--) {
            patience = informant == null ? settings.timeout() : Collections.min(List.of(FIRST_TRY, settings.timeout()));
            try {
                if (informant == null) {
                    RedisURI address = RedisURI.builder(informants.get(0))
                            .withTimeout(patience)
                            .build();
                    informant = new Connection(client.get().connect(ByteArrayCodec.INSTANCE, address));
                }
                return isCluster ? askNode() : primary.getSentinels().isEmpty() ? askMember() : askSentinel(inDoubt);
            } catch (RuntimeException error) {
                // An answer says more than a member that is down.
                failure = failure == null || Errors.isLostConnection(failure) ? Lettuce.explained(error) : failure;
                close();
                Collections.rotate(informants, -1);
            }
        }
        throw failure;
    }

    void close() {
        Optional.ofNullable(informant).ifPresent(it -> it.close("it is no longer needed"));
        informant = null;
    }

    private List<String> ask(String command, Object... words) {
        return Futures.join(settings.threads()
                        .within(informant.send(Request.keyless(command).with(words)), patience))
                .stream()
                .map(it -> it instanceof byte[] ? Request.text(it) : String.valueOf(it))
                .toList();
    }

    private void learn(Stream<RedisURI> others) {
        informants = new ArrayList<>(Stream.of(informants.stream().limit(1), others, seeds.stream())
                .flatMap(it -> it)
                .distinct()
                .toList());
    }

    private Found askSentinel(boolean inDoubt) {
        String name = primary.getSentinelMasterId();
        List<String> named = ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name);
        if (named.size() < 2) {
            throw new CacheguardException("Sentinel knows no primary named " + name, null);
        }
        List<String> fields = ask("SENTINEL", "SENTINELS", name);
        learn(IntStream.range(0, fields.size())
                .filter(at -> fields.get(at).equals("ip"))
                .mapToObj(
                        at -> Lettuce.at(informants.get(0), fields.get(at + 1), Integer.parseInt(fields.get(at + 3)))));
        RedisURI found = Lettuce.at(primary, named.get(0), Integer.parseInt(named.get(1)));
        if (found.equals(seen) && !inDoubt) {
            return null;
        }
        seen = null;
        // Its user may not be allowed to ask.
        if (Futures.join(roleOf.apply(found)
                .thenApply(role -> Request.text(role.get(0)).equals("slave"))
                .exceptionallyCompose(error -> Futures.cause(error) instanceof OutageException
                        ? CompletableFuture.failedFuture(error)
                        : CompletableFuture.completedFuture(false)))) {
            throw Errors.replaced();
        }
        seen = found;
        return new Found(found, null);
    }

    /** Of a primary and its replicas, without Sentinel. */
    private Found askMember() {
        RedisURI own = informants.get(0);
        List<String> role = ask("ROLE");
        if (role.get(0).equals("master")) {
            return new Found(own, null);
        }
        // The listed ones come first, since a replica may know its primary by an address that only it can reach.
        RedisURI named = Lettuce.at(own, role.get(1), Integer.parseInt(role.get(2)));
        if (!informants.contains(named)) {
            informants.add(named);
        }
        throw Errors.replaced();
    }

    private Found askNode() {
        RedisURI own = informants.get(0);
        // A node that doesn't know its own address gives none.
        String text = ask("CLUSTER", "NODES").get(0).replaceAll("(?m)^(\\w+) :(?=[1-9])", "$1 " + own.getHost() + ":");
        List<RedisClusterNode> owners = ClusterPartitionParser.parse(text).stream()
                .filter(it -> !it.getSlots().isEmpty())
                .toList();
        if (owners.isEmpty()
                || seen != null && 2 * owners.stream().filter(Finder::isReached).count() <= owners.size()) {
            throw new OutageException("no node reaches most of the cluster's primaries", null);
        }
        List<String> lines = text.replaceAll("myself,| \\d+ \\d+ \\d+ \\w*connected| \\[.*", "")
                .lines()
                .sorted()
                .toList();
        if (lines.equals(seen)) {
            return null;
        }
        // Lettuce ignores host names, and only SLOTS says whether they are meant for clients.
        boolean usesNames =
                text.matches("(?s).*@\\d+,\\Q" + ask("CLUSTER", "SLOTS").get(2) + "\\E[, ].*");
        List<RedisClusterNode> members =
                ClusterPartitionParser.parse(
                                usesNames ? text.replaceAll(" \\S+(:\\d+@\\d+),([^,\\s]+)", " $2$1") : text)
                        .stream()
                        .filter(it -> it.getUri() != null && !it.is(NodeFlag.NOADDR))
                        .toList();
        members.forEach(it ->
                it.setUri(Lettuce.at(own, it.getUri().getHost(), it.getUri().getPort())));
        learn(members.stream().map(RedisClusterNode::getUri));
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
