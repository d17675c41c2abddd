package cacheguard;

/** The base of this library's errors. A loader's own errors reach its caller unwrapped. */
public class CacheguardException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** Makes one with a cause, which may be null. */
    public CacheguardException(String message, Throwable cause) {
        super(message, cause);
    }
}
