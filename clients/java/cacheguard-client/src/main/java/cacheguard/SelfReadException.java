package cacheguard;

/** A loader read the key that it is loading, and would have waited for itself. */
public final class SelfReadException extends CacheguardException {
    private static final long serialVersionUID = 1;

    /** Makes one that names the key. */
    public SelfReadException(String key) {
        super("The loader of " + key + " reads that same key, and would wait for itself", null);
    }
}
