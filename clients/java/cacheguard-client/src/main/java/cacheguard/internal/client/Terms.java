package cacheguard.internal.client;

import cacheguard.Invalidation;
import cacheguard.internal.transport.Request;

/** An invalidation's options, as the words of a command. */
public final class Terms {
    private Terms() {}

    public static Request of(Invalidation options, Request request) {
        if (!options.soft().isZero()) {
            request.with("SOFT", Checks.millis(options.soft()));
        }
        return options.lag().isZero() ? request : request.with("LAG", Checks.millis(options.lag()));
    }
}
