package cacheguard.internal.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.Command;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** A command, and the key that decides its node. Its reply is one flat list of byte arrays, longs and nulls. */
public final class Request {
    private static final Map<String, Name> NAMES = new ConcurrentHashMap<>();

    private final Name name;
    private final byte[] key;
    private final List<Object> arguments = new ArrayList<>(4);

    private record Name(String name, byte[] getBytes) implements ProtocolKeyword {
        @Override
        public String toString() {
            return name;
        }
    }

    private Request(String name, byte[] key) {
        this.name = NAMES.computeIfAbsent(name, text -> new Name(text, text.getBytes(UTF_8)));
        this.key = key;
    }

    public static Request on(String command, String key) {
        return on(command, key.getBytes(UTF_8));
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
        return new Request(name.name(), key).withAll(arguments);
    }

    byte[] key() {
        return key;
    }

    /** Such a read names two keys, which a slot that is moving refuses. Without its gate it only costs a query. */
    Request withoutGate() {
        return name.name().equals("CACHE.GETORMARKIF")
                ? on("CACHE.GETORMARK", key).withAll(arguments.subList(2, arguments.size()))
                : this;
    }

    public static String text(Object element) {
        return element == null ? null : new String((byte[]) element, UTF_8);
    }

    AsyncCommand<byte[], byte[], List<Object>> toCommand() {
        CommandArgs<byte[], byte[]> words = new CommandArgs<>(ByteArrayCodec.INSTANCE);
        if (key != null) {
            words.addKey(key);
        }
        for (Object argument : arguments) {
            words.add(
                    argument instanceof byte[] bytes
                            ? bytes
                            : argument.toString().getBytes(UTF_8));
        }
        return new AsyncCommand<>(new Command<>(name, new FlatOutput(), words));
    }

    private static final class FlatOutput extends CommandOutput<byte[], byte[], List<Object>> {
        FlatOutput() {
            super(ByteArrayCodec.INSTANCE, new ArrayList<>(4));
        }

        @Override
        public void set(ByteBuffer bytes) {
            output.add(bytes == null ? null : codec.decodeValue(bytes));
        }

        @Override
        public void set(long number) {
            output.add(number);
        }

        @Override
        public void set(boolean truth) {
            output.add(truth ? 1L : 0L);
        }

        @Override
        public void set(double number) {
            output.add(number);
        }
    }
}
