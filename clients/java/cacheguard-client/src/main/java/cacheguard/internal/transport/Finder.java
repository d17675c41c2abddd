package cacheguard.internal.transport;

import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/**
 * Asks one Sentinel or node after another where the primaries are. Lettuce itself looks again only when a connection is
 * lost, and a primary that was replaced may lose none.
 */
abstract class Finder<C extends StatefulConnection<String, String>> {
    /** So that one silent server doesn't hide a failover for a whole time-out. */
    private static final Duration FIRST_TRY = Duration.ofSeconds(1);

    final List<RedisURI> informants;
    private final Duration timeout;
    private volatile C informant;

    /** {@code shards} is empty outside a cluster. */
    record Found(RedisURI primary, List<RedisClusterNode> shards) {}

    Finder(List<RedisURI> seeds, Duration timeout) {
        informants = new ArrayList<>(seeds);
        this.timeout = timeout;
    }

    abstract C connect(RedisURI address);

    /** Null if nothing has changed. If it throws, the next informant is asked. */
    abstract Found ask(C connection, boolean inDoubt);

    /** It blocks. */
    final Found find(boolean inDoubt) {
        RuntimeException failure = null;
        int count = informants.size();
        for (int tries = 0; tries <= count; tries++) {
            boolean isHasty = informant != null && FIRST_TRY.compareTo(timeout) < 0;
            try {
                if (informant == null) {
                    informant = connect(RedisURI.builder(informants.get(0))
                            .withTimeout(timeout)
                            .build());
                }
                informant.setTimeout(isHasty ? FIRST_TRY : timeout);
                return ask(informant, inDoubt);
            } catch (RuntimeException error) {
                // A mistake in the set-up says more than a member that is down.
                failure = failure == null || Errors.isLostConnection(failure) ? Errors.explained(error) : failure;
                close();
                Collections.rotate(informants, -1);
            }
        }
        throw failure;
    }

    final void close() {
        C open = informant;
        informant = null;
        if (open != null) {
            open.closeAsync();
        }
    }
}
