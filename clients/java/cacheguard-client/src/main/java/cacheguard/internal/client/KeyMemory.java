package cacheguard.internal.client;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.util.function.UnaryOperator;
import java.util.regex.Pattern;

/** What a process has learned of its keys: a bounded set, in which keys with the same name are one. */
public final class KeyMemory {
    /** A word with a digit, or a long one, is most likely an id or a hash. */
    private static final Pattern ID =
            Pattern.compile("(?i)(?<![a-z\\d])(?:[\\da-f-]{36}|[a-z\\d]{16,}|[a-z]*\\d[a-z\\d]*)");

    private final Cache<String, Boolean> names =
            Caffeine.newBuilder().maximumSize(10_000).executor(Runnable::run).build();
    private final UnaryOperator<String> nameOf;

    public KeyMemory(UnaryOperator<String> nameOf) {
        this.nameOf = nameOf;
    }

    public static String shapeOf(String key) {
        return ID.matcher(key).replaceAll("#");
    }

    public void note(String key, boolean isIn) {
        names.asMap().compute(nameOf.apply(key), (name, before) -> isIn ? true : null);
    }

    public boolean has(String key) {
        return names.getIfPresent(nameOf.apply(key)) != null;
    }
}
