package cacheguard.internal.transport;

/** For failures that no caller is waiting for. */
public final class Log {
    private Log() {}

    /** {@code error} may be null. A key in the message can't forge a line. */
    public static void warn(String message, Throwable error) {
        System.getLogger("cacheguard")
                .log(System.Logger.Level.WARNING, message.replaceAll("\\p{Cntrl}", "?"), Futures.cause(error));
    }
}
