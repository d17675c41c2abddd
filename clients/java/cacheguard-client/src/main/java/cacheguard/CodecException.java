package cacheguard;

/** The codec threw the cause. The message names the key. */
public final class CodecException extends CacheguardException {
    private static final long serialVersionUID = 1;

    /** Makes one from the codec's error. */
    public CodecException(String message, Throwable cause) {
        super(message, cause);
    }
}
