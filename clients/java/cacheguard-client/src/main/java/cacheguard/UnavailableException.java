package cacheguard;

import java.time.Duration;
import java.util.Locale;
import java.util.Optional;

/** There is no value, and this caller may not query. Degrade or refuse the request; don't run the query yourself. */
public final class UnavailableException extends CacheguardException {
    private static final long serialVersionUID = 1;

    private final String key;
    private final ReadStatus status;
    private final byte[] fallback;
    private final Duration retryAfter;

    /** Makes one from a refusal. {@code fallback} may be null, and {@code retryMs} is negative for never. */
    public UnavailableException(String key, ReadStatus status, byte[] fallback, long retryMs) {
        super(key + " is unavailable: " + status.name().toLowerCase(Locale.ROOT), null);
        this.key = key;
        this.status = status;
        this.fallback = fallback;
        retryAfter = retryMs < 0 ? null : Duration.ofMillis(retryMs);
    }

    /** The key that was asked for. */
    public String key() {
        return key;
    }

    /** {@code SHED} by a limit, {@code DENIED} to this caller, or {@code WAIT} if another's load outlasted the wait. */
    public ReadStatus status() {
        return status;
    }

    /** The {@code FALLBACK} of the key's policy. */
    public Optional<byte[]> fallback() {
        return Optional.ofNullable(fallback).map(byte[]::clone);
    }

    /** When to ask again. It is empty for a caller that is denied for good. */
    public Optional<Duration> retryAfter() {
        return Optional.ofNullable(retryAfter);
    }
}
