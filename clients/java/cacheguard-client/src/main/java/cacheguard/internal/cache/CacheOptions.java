package cacheguard.internal.cache;

import cacheguard.CacheBuilder;
import cacheguard.ErrorKind;
import cacheguard.Invalidation;
import cacheguard.OnOutage;
import cacheguard.internal.client.GateKeeper;
import java.time.Duration;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/** A cache's options, which {@link CacheBuilder} sets and explains. A cache has a copy, and never changes it. */
public final class CacheOptions implements Cloneable {
    public Duration ttl;
    public Duration nullTtl;
    public Duration stale = Duration.ZERO;
    public Duration refresh = Duration.ZERO;
    public Duration maxWait;
    public Duration lease;
    public Duration maxLoad = Duration.ofSeconds(30);
    public Duration retry;
    /** How long others wait for a row that is to be stored at a commit. */
    public Duration grace = Duration.ofMillis(250);

    /** Whether the application's own cache puts its writes off until the commit. */
    public boolean isDeferred;

    public int jitterPercent = 10;
    public Invalidation invalidation = Invalidation.HARD;
    public OnOutage onOutage = OnOutage.RAISE;
    public Function<Throwable, ErrorKind> errors = error -> ErrorKind.FAILURE;
    public Supplier<String> caller = () -> null;
    public GateKeeper gate;
    public UnaryOperator<String> idOfKey;
    public UnaryOperator<Runnable> background;
    public int localEntries;
    public Duration localMaxAge;

    @Override
    public CacheOptions clone() {
        try {
            return (CacheOptions) super.clone();
        } catch (CloneNotSupportedException impossible) {
            throw new AssertionError(impossible);
        }
    }
}
