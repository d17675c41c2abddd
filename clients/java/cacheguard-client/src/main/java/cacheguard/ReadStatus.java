package cacheguard;

/** How a read ended. */
public enum ReadStatus {
    /** A value or null came from this process's memory. */
    LOCAL,
    /** A value came from Redis, or from another caller's load. */
    HIT,
    /** There is no such row, by a stored null or a gate. */
    NULL,
    /** An old value was served while another caller reloads it. */
    STALE,
    /** This caller loaded the key. */
    LEASE,
    /** This caller reloaded a key that had an old value. */
    REFRESH,
    /** A read that takes no lease found nothing. */
    MISS,
    /** Another caller's load outlasted the wait. */
    WAIT,
    /** A limit refused the load. */
    SHED,
    /** The caller is denied. */
    DENIED
}
