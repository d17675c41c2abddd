package cacheguard;

/** What a read does while Redis is down. */
public enum OnOutage {
    /** It throws {@link OutageException}. */
    RAISE,
    /** It queries, with a few loads at once in this process and one for each key. Nothing is stored. */
    LOAD
}
