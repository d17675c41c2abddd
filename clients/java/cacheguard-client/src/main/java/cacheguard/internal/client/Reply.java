package cacheguard.internal.client;

import cacheguard.ReadStatus;
import cacheguard.UnavailableException;
import cacheguard.internal.transport.Request;
import java.util.Collection;
import java.util.List;

/**
 * A read's reply.
 *
 * @param isAwaited whether others would wait for this lease
 * @param tags the value's, if {@code DETAILS} asked for them
 */
public record Reply(
        ReadStatus status,
        byte[] value,
        byte[] token,
        long ms,
        boolean isAwaited,
        boolean isSuspect,
        List<String> tags) {
    /** For a caller that loads without the server's leave: in an outage, or after its own change. */
    public static final Reply NO_LEASE = new Reply(ReadStatus.LEASE, null, null, 0);

    public static final Reply NO_ROW = new Reply(ReadStatus.NULL, null, null, 0);

    public Reply(ReadStatus status, byte[] value, byte[] token, long ms) {
        this(status, value, token, ms, true, false, List.of());
    }

    public static Reply of(List<Object> elements) {
        if (elements.size() == 1) {
            return new Reply(ReadStatus.HIT, (byte[]) elements.get(0), null, 0);
        }
        ReadStatus status =
                switch (Request.text(elements.get(0))) {
                    case "hit" -> ReadStatus.HIT;
                    case "null" -> ReadStatus.NULL;
                    case "stale" -> ReadStatus.STALE;
                    case "lease" -> ReadStatus.LEASE;
                    case "refresh" -> ReadStatus.REFRESH;
                    case "miss" -> ReadStatus.MISS;
                    case "wait" -> ReadStatus.WAIT;
                    case "denied" -> ReadStatus.DENIED;
                    // Any status that a later release adds is to be treated like this one.
                    default -> ReadStatus.SHED;
                };
        byte[] value = (byte[]) elements.get(1);
        byte[] token = (byte[]) elements.get(2);
        long ms = (Long) elements.get(3);
        if (elements.size() == 4) {
            return new Reply(status, value, token, ms);
        }
        List<String> tags = elements.stream().skip(6).map(Request::text).toList();
        return new Reply(
                status,
                value,
                token,
                ms,
                elements.get(4).equals(1L),
                elements.get(5).equals(1L),
                tags);
    }

    public static Reply ofRow(byte[] value, Collection<String> tags) {
        return new Reply(
                value == null ? ReadStatus.NULL : ReadStatus.HIT, value, null, 0, true, false, List.copyOf(tags));
    }

    public UnavailableException refusalOf(String key) {
        return new UnavailableException(key, status, value, ms);
    }

    public boolean isFresh() {
        return status == ReadStatus.HIT || status == ReadStatus.NULL;
    }

    public boolean isGrant() {
        return status == ReadStatus.LEASE || status == ReadStatus.REFRESH;
    }

    /** With {@code BLOCK}, a load that only {@code CONCURRENT} holds back queues for a permit. */
    public boolean isWorthAWait() {
        return status == ReadStatus.WAIT || status == ReadStatus.SHED;
    }

    public boolean isRefusal() {
        return isWorthAWait() || status == ReadStatus.DENIED;
    }
}
