package cacheguard;

import cacheguard.internal.client.Checks;
import java.time.Duration;

/**
 * The options of an invalidation.
 *
 * @param soft how long the old value may still be served while it reloads; zero for not at all
 * @param lag when to repeat the invalidation, for a database whose reads lag behind its writes; zero for never
 */
public record Invalidation(Duration soft, Duration lag) {
    /** Removes the value, once. */
    public static final Invalidation HARD = new Invalidation(Duration.ZERO, Duration.ZERO);

    /** Refuses a negative time, and a lag of more than an hour. */
    public Invalidation {
        Checks.notNegative("soft", soft);
        if (Checks.notNegative("lag", lag).compareTo(Duration.ofHours(1)) > 0) {
            throw new IllegalArgumentException("lag must be at most an hour");
        }
    }

    /** The same with a soft time. */
    public Invalidation withSoft(Duration time) {
        return new Invalidation(time, lag);
    }

    /** The same with a lag. */
    public Invalidation withLag(Duration time) {
        return new Invalidation(soft, time);
    }
}
