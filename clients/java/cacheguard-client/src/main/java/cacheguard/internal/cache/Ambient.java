package cacheguard.internal.cache;

import java.util.function.Supplier;

/** A value that a thread has for the length of a call, and otherwise null. */
public final class Ambient<V> {
    private final ThreadLocal<V> value = new ThreadLocal<>();

    public V get() {
        return value.get();
    }

    public <T> T with(V inner, Supplier<T> call) {
        V outer = value.get();
        value.set(inner);
        try {
            return call.get();
        } finally {
            value.set(outer);
        }
    }
}
