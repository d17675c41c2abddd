package cacheguard;

/** A lock ended, or may have, before its holder released it. */
public final class LockLostException extends CacheguardException {
    private static final long serialVersionUID = 1;

    LockLostException(String name) {
        super("The lock " + name + " was lost before it was released", null);
    }
}
