package cacheguard;

import cacheguard.transport.Request;
import java.util.List;

/** The four elements of a read's reply. */
record Reply(ReadStatus status, byte[] value, byte[] token, long ms) {
    /** For a caller that loads without the server's leave: in an outage, or in passive mode. */
    static final Reply NO_LEASE = new Reply(ReadStatus.LEASE, null, null, 0);

    static final Reply NO_ROW = new Reply(ReadStatus.NULL, null, null, 0);

    static Reply of(List<Object> elements) {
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
        return new Reply(status, (byte[]) elements.get(1), (byte[]) elements.get(2), (Long) elements.get(3));
    }

    static Reply ofRow(byte[] value) {
        return value == null ? NO_ROW : new Reply(ReadStatus.HIT, value, null, 0);
    }

    boolean isFresh() {
        return status == ReadStatus.HIT || status == ReadStatus.NULL;
    }

    boolean isGrant() {
        return status == ReadStatus.LEASE || status == ReadStatus.REFRESH;
    }

    /** With {@code BLOCK}, a load that only {@code CONCURRENT} holds back queues for a permit. */
    boolean isWorthAWait() {
        return status == ReadStatus.WAIT || status == ReadStatus.SHED;
    }

    boolean isRefusal() {
        return isWorthAWait() || status == ReadStatus.DENIED;
    }
}
