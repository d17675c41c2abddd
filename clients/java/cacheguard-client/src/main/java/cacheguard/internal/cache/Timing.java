package cacheguard.internal.cache;

/** When a transaction's write takes a key's value away. All but the first two leave the key as it is meanwhile. */
public enum Timing {
    /** At once, and again at the end. Its row may be yet to change. */
    NOW,
    /** As {@link #NOW}, but its row has changed, so what the unit reads from now on is right. */
    AFTER_ITS_WRITE,
    /** The framework's own {@code DEL} follows at once. The key may be a lock, or of any type. */
    BY_HAND,
    AT_COMMIT,
    /** Only if a write is made after all, or this process dies. */
    ANNOUNCED,
    /** The commit has happened. */
    SETTLED;

    boolean isAtOnce() {
        return this == NOW || this == AFTER_ITS_WRITE;
    }
}
