package cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.util.Arrays;
import java.util.function.Function;

/**
 * Turns values into bytes and back. Neither method is given null.
 *
 * @param <V> the type of the values
 */
public interface Codec<V> {
    /** Throws if the value can't be stored as it is. */
    byte[] encode(V value) throws Exception;

    /**
     * Throws if the bytes are not such a value, which has the key loaded again. It must not keep or change the array.
     */
    V decode(byte[] bytes) throws Exception;

    /** Whether {@link #decode} gives every caller the same, so that the local level may share an immutable value. */
    default boolean isPure() {
        return true;
    }

    /** For values that are bytes already. Each caller gets a copy of its own. */
    static Codec<byte[]> bytes() {
        return of(byte[]::clone, byte[]::clone);
    }

    /** For text, as UTF-8. What isn't valid text is an error, and is never replaced by other characters. */
    static Codec<String> text() {
        return new Codec<>() {
            @Override
            public byte[] encode(String value) throws CharacterCodingException {
                ByteBuffer encoded = UTF_8.newEncoder().encode(CharBuffer.wrap(value));
                return Arrays.copyOf(encoded.array(), encoded.limit());
            }

            @Override
            public String decode(byte[] bytes) throws CharacterCodingException {
                return UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).toString();
            }
        };
    }

    /** Makes one of two functions. */
    static <V> Codec<V> of(Function<V, byte[]> encoder, Function<byte[], V> decoder) {
        return new Codec<>() {
            @Override
            public byte[] encode(V value) {
                return encoder.apply(value);
            }

            @Override
            public V decode(byte[] bytes) {
                return decoder.apply(bytes);
            }
        };
    }
}
