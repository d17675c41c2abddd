package cacheguard.spring.internal.redis;

import cacheguard.spring.internal.proxy.Reflection;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.NoSuchElementException;
import org.springframework.data.redis.core.Cursor;

/** Stand-ins for the result of {@code SCAN}. They are proxies, since its interface differs between versions. */
final class Cursors {
    private Cursors() {}

    static Object empty() {
        return of((self, method, arguments) -> switch (method.getName()) {
            case "hasNext", "isClosed" -> false;
            case "close" -> null;
            default -> throw new NoSuchElementException();
        });
    }

    static Object counted(Cursor<?> cursor, Runnable onEach) {
        return of((self, method, arguments) -> {
            Object result = Reflection.call(cursor, method, arguments);
            if (method.getName().equals("next")) {
                onEach.run();
            }
            return result;
        });
    }

    private static Object of(InvocationHandler handler) {
        return Proxy.newProxyInstance(
                Cursor.class.getClassLoader(),
                new Class<?>[] {Cursor.class},
                (self, method, arguments) -> method.isDefault()
                        ? InvocationHandler.invokeDefault(self, method, arguments)
                        : handler.invoke(self, method, arguments));
    }
}
