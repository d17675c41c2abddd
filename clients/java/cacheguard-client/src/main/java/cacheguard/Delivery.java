package cacheguard;

/** What became of a write. */
public enum Delivery {
    /** Redis has it. */
    SENT,
    /**
     * Redis is down, and it will be sent when Redis is back, if this process lives. Meanwhile it serves no old value.
     */
    QUEUED
}
