package cacheguard;

/** What a loader's error says about the database. */
public enum ErrorKind {
    /** The database may be to blame. The key backs off, and a breaker counts it. */
    FAILURE,
    /** It is an answer, such as "forbidden". The waiters each run the query themselves. */
    ANSWER
}
