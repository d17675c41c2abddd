package cacheguard.internal.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.internal.transport.Futures;
import java.time.Duration;
import java.util.Objects;

/** Refuses bad options where they are given, and not at their first use. */
public final class Checks {
    private static final int MAX_TAG_BYTES = 256;

    private Checks() {}

    public static Duration notNegative(String name, Duration time) {
        if (Objects.requireNonNull(time, name).isNegative()) {
            throw new IllegalArgumentException(name + " must not be negative");
        }
        return time;
    }

    public static Duration positive(String name, Duration time) {
        if (notNegative(name, time).isZero()) {
            throw new IllegalArgumentException(name + " must be above zero");
        }
        return time;
    }

    public static int positive(String name, int count) {
        if (count < 1) {
            throw new IllegalArgumentException(name + " must be at least 1");
        }
        return count;
    }

    public static String tag(String tag) {
        if (tag.isEmpty() || tag.getBytes(UTF_8).length > MAX_TAG_BYTES) {
            throw new IllegalArgumentException("a tag must be 1 to " + MAX_TAG_BYTES + " bytes long");
        }
        return tag;
    }

    /** Rounded up, since the server refuses 0 for most times. */
    public static long millis(Duration time) {
        return (Futures.nanos(time) + 999_999) / 1_000_000;
    }
}
