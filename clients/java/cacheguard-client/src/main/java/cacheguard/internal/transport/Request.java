package cacheguard.internal.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;

/** A command, and the key that decides its node. Its reply is one flat list of byte arrays, longs and nulls. */
public final class Request {
    private final String name;
    private final byte[] key;
    private final List<Object> arguments = new ArrayList<>(4);

    private Request(String name, byte[] key) {
        this.name = name;
        this.key = key;
    }

    public static Request on(String command, String key) {
        return on(command, Keys.bytesOf(key));
    }

    public static Request on(String command, byte[] key) {
        return new Request(command, key);
    }

    public static Request keyless(String command) {
        return new Request(command, null);
    }

    /** Each argument is a byte array, or is sent as its text. */
    public Request with(Object... more) {
        Collections.addAll(arguments, more);
        return this;
    }

    public Request withAll(Collection<?> more) {
        arguments.addAll(more);
        return this;
    }

    public Request copy() {
        return new Request(name, key).withAll(arguments);
    }

    public String name() {
        return name;
    }

    /** Null if it has none. */
    public byte[] key() {
        return key;
    }

    /** Such a read names two keys, which a slot that is moving refuses. Without its gate it only costs a query. */
    public Request withoutGate() {
        return name.equals("CACHE.GETORMARKIF")
                ? on("CACHE.GETORMARK", key).withAll(arguments.subList(2, arguments.size()))
                : this;
    }

    public static String text(Object element) {
        return element == null ? null : new String((byte[]) element, UTF_8);
    }

    /** Those after the key. */
    public void forEachArgument(Consumer<byte[]> each) {
        for (Object argument : arguments) {
            each.accept(
                    argument instanceof byte[] bytes
                            ? bytes
                            : argument.toString().getBytes(UTF_8));
        }
    }
}
