package cacheguard.internal.transport;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

/**
 * Keys are text here, but an application's serializer may make any bytes. Such a key is marked, and kept as Latin-1.
 */
public final class Keys {
    /** Half a surrogate pair, with which no real text begins. */
    private static final String MARK = String.valueOf(Character.MIN_LOW_SURROGATE);

    private static final char NOT_TEXT = 0xFFFD;

    private Keys() {}

    public static String textOf(byte[] key) {
        String text = new String(key, UTF_8);
        return text.indexOf(NOT_TEXT) < 0 ? text : MARK + new String(key, ISO_8859_1);
    }

    public static byte[] bytesOf(String key) {
        return key.startsWith(MARK) ? key.substring(1).getBytes(ISO_8859_1) : key.getBytes(UTF_8);
    }
}
