package cacheguard.internal.cache;

import java.util.function.Supplier;

/** A value that a thread has for the length of a call, and otherwise null. */
final class Ambient<V> {
    private final ThreadLocal<V> value = new ThreadLocal<>();

    V get() {
        return value.get();
    }

    <T> T with(V inner, Supplier<T> call) {
        V outer = value.get();
        value.set(inner);
        try {
            return call.get();
        } finally {
            value.set(outer);
        }
    }
}
