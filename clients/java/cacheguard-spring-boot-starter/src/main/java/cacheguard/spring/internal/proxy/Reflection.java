package cacheguard.spring.internal.proxy;

import cacheguard.internal.transport.Futures;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.ConcurrentModificationException;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.springframework.util.ReflectionUtils;

/** Reads what Spring's classes and the application's have no getter for. */
public final class Reflection {
    private static final int DEEPEST = 6;

    private Reflection() {}

    /** An object that a field holds, perhaps within a collection or map. */
    public record Held(Object owner, Field field, Object value) {
        /** False if the field can't be set, as a lambda's or a record's can't. */
        public boolean replaceWith(Object other) {
            try {
                boolean isDirect = field.get(owner) == value;
                if (isDirect) {
                    field.set(owner, other);
                }
                return isDirect;
            } catch (IllegalAccessException refused) {
                return false;
            }
        }
    }

    /** It throws what the method throws. */
    public static Object call(Object target, Method method, Object... arguments) {
        try {
            ReflectionUtils.makeAccessible(method);
            return method.invoke(target, arguments);
        } catch (InvocationTargetException thrown) {
            throw Futures.rethrow(thrown.getCause());
        } catch (IllegalAccessException refused) {
            throw new IllegalStateException(refused);
        }
    }

    /** Null if it has no such field. */
    public static Object field(Object owner, String name) {
        Field field = ReflectionUtils.findField(owner.getClass(), name);
        return field != null && field.trySetAccessible() ? ReflectionUtils.getField(field, owner) : null;
    }

    /** By name, since that library may be missing. */
    public static boolean isA(Object object, String className) {
        return Stream.<Class<?>>iterate(object.getClass(), Objects::nonNull, Class::getSuperclass)
                .anyMatch(type -> type.getName().equals(className));
    }

    /** The parts of {@code root}, and their parts in turn. */
    public static List<Held> partsOf(Object root, Predicate<Object> isPart) {
        List<Held> found = new ArrayList<>();
        collect(root, isPart, DEEPEST, Collections.newSetFromMap(new IdentityHashMap<>()), found);
        return found;
    }

    private static void collect(
            Object object, Predicate<Object> isPart, int depth, Set<Object> seen, List<Held> found) {
        if (depth == 0 || !seen.add(object)) {
            return;
        }
        Object owner = Proxy.isProxyClass(object.getClass()) ? Proxy.getInvocationHandler(object) : object;
        ReflectionUtils.doWithFields(
                owner.getClass(),
                field -> samplesOf(field.get(owner))
                        .filter(Objects::nonNull)
                        .filter(isPart)
                        .forEach(part -> {
                            found.add(new Held(owner, field, part));
                            collect(part, isPart, depth - 1, seen, found);
                        }),
                field -> !Modifier.isStatic(field.getModifiers()) && field.trySetAccessible());
    }

    /** Only the JDK's own collections, since another's may be a view of a server. */
    private static Stream<?> samplesOf(Object value) {
        if (value == null || !value.getClass().getName().startsWith("java.util.")) {
            return Stream.of(value);
        }
        try {
            Collection<?> all = value instanceof Map<?, ?> map
                    ? map.values()
                    : value instanceof Collection<?> some ? some : List.of();
            return all.stream().limit(DEEPEST).toList().stream();
        } catch (ConcurrentModificationException inUse) {
            return Stream.empty();
        }
    }
}
