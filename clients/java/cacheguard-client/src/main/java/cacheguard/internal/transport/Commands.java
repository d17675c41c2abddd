package cacheguard.internal.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisCommandTimeoutException;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.Command;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Makes Lettuce's command of a request. */
final class Commands {
    private static final Map<String, Name> NAMES = new ConcurrentHashMap<>();

    private Commands() {}

    private record Name(String name, byte[] getBytes) implements ProtocolKeyword {
        @Override
        public String toString() {
            return name;
        }
    }

    static AsyncCommand<byte[], byte[], List<Object>> of(Request request) {
        CommandArgs<byte[], byte[]> words = new CommandArgs<>(ByteArrayCodec.INSTANCE);
        if (request.key() != null) {
            words.addKey(request.key());
        }
        request.forEachArgument(words::add);
        Name name = NAMES.computeIfAbsent(request.name(), text -> new Name(text, text.getBytes(UTF_8)));
        return new AsyncCommand<>(new Command<>(name, new FlatOutput(), words)) {
            /** The application's fixed {@code TimeoutOptions} would cut a wait short. A node watches for silence. */
            @Override
            public boolean completeExceptionally(Throwable error) {
                return !(error instanceof RedisCommandTimeoutException) && super.completeExceptionally(error);
            }
        };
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
