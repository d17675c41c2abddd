package cacheguard;

/** Redis can't be reached, or can't serve just now. */
public final class OutageException extends CacheguardException {
    private static final long serialVersionUID = 1;

    /** Makes one with a cause, which may be null. */
    public OutageException(String message, Throwable cause) {
        super(message, cause);
    }

    /** Makes the one for a client that has been closed. */
    public static OutageException closed() {
        return new OutageException("the client is closed", null);
    }
}
