package cacheguard;

/** The server doesn't know cacheguard's commands. */
public final class ModuleMissingException extends CacheguardException {
    private static final long serialVersionUID = 1;

    /** Makes one from the server's error. */
    public ModuleMissingException(Throwable cause) {
        super(
                "This Redis lacks the cacheguard module, or has an older one. Add"
                        + " 'loadmodule /path/to/libcacheguard.so' to redis.conf on every node",
                cause);
    }
}
