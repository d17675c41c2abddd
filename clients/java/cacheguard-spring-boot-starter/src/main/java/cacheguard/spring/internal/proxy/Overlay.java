package cacheguard.spring.internal.proxy;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import org.springframework.cglib.core.SpringNamingPolicy;
import org.springframework.cglib.proxy.Callback;
import org.springframework.cglib.proxy.CallbackFilter;
import org.springframework.cglib.proxy.Dispatcher;
import org.springframework.cglib.proxy.Enhancer;
import org.springframework.cglib.proxy.Factory;
import org.springframework.cglib.proxy.MethodInterceptor;
import org.springframework.cglib.proxy.MethodProxy;
import org.springframework.cglib.proxy.NoOp;
import org.springframework.objenesis.SpringObjenesis;
import org.springframework.objenesis.instantiator.ObjectInstantiator;
import org.springframework.util.ReflectionUtils;

/**
 * Stands behind an object of another's class, which takes some of that one's calls and passes on the rest. So the
 * application can still inject it and cast it. Unlike Spring's proxies, one is cheap enough to make for each command.
 */
public abstract class Overlay implements Dispatcher, MethodInterceptor {
    private static final Class<?>[] CALLBACK_TYPES = {Dispatcher.class, MethodInterceptor.class, NoOp.class};
    private static final Set<String> OF_IDENTITY = Set.of("equals", "hashCode", "finalize");

    /** The classes that take the methods with these names. */
    protected static final class Classes extends ClassValue<ObjectInstantiator<?>> implements CallbackFilter {
        private final Set<String> taken;

        public Classes(Set<String> taken) {
            this.taken = taken;
        }

        @Override
        protected ObjectInstantiator<?> computeValue(Class<?> type) {
            Enhancer enhancer = new Enhancer() {
                /** None is ever called, so a private one will do. */
                @Override
                @SuppressWarnings("rawtypes")
                protected void filterConstructors(Class superclass, List constructors) {}
            };
            enhancer.setSuperclass(type);
            enhancer.setClassLoader(type.getClassLoader());
            enhancer.setNamingPolicy(SpringNamingPolicy.INSTANCE);
            enhancer.setCallbackFilter(this);
            enhancer.setCallbackTypes(CALLBACK_TYPES);
            Class<?> made = enhancer.createClass();
            return new SpringObjenesis().getInstantiatorOf(made);
        }

        /** An index of {@link #CALLBACK_TYPES}. */
        @Override
        public int accept(Method method) {
            if (OF_IDENTITY.contains(method.getName())) {
                return 2;
            }
            boolean isPublic = Modifier.isPublic(
                    method.getModifiers() & method.getDeclaringClass().getModifiers());
            return isPublic && !taken.contains(method.getName()) ? 0 : 1;
        }
    }

    /** Null if {@code object} has no overlay of that kind behind it. */
    public static <T extends Overlay> T behind(Object object, Class<T> kind) {
        Object callback = object instanceof Factory made ? made.getCallback(0) : null;
        return kind.isInstance(callback) ? kind.cast(callback) : null;
    }

    /** False if the call of a final method, of a class of the application's, could not be passed on. */
    public static boolean fits(Object object) {
        Class<?> type = object.getClass();
        return !Modifier.isFinal(type.getModifiers())
                && !(object instanceof Factory)
                && Arrays.stream(ReflectionUtils.getUniqueDeclaredMethods(type))
                        .filter(method ->
                                !method.getDeclaringClass().getName().matches("(java|org\\.springframework)\\..*"))
                        .mapToInt(Method::getModifiers)
                        .noneMatch(it -> Modifier.isFinal(it) && !Modifier.isPrivate(it) && !Modifier.isStatic(it));
    }

    /** What it stands for. */
    @Override
    public abstract Object loadObject();

    protected abstract Object take(Object self, Method method, Object[] arguments);

    protected final Object makeFace(Classes classes, Class<?> type) {
        Factory face = (Factory) classes.get(type).newInstance();
        face.setCallbacks(new Callback[] {this, this, NoOp.INSTANCE});
        return face;
    }

    /** With the target's fields, which its final methods and reflection read. */
    protected final Object makeLastingFace(Classes classes) {
        Object target = loadObject();
        Object face = makeFace(classes, target.getClass());
        ReflectionUtils.doWithFields(
                target.getClass(),
                field -> field.set(face, field.get(target)),
                field -> !Modifier.isStatic(field.getModifiers()) && field.trySetAccessible());
        return face;
    }

    @Override
    public final Object intercept(Object self, Method method, Object[] arguments, MethodProxy unused) {
        return take(self, method, arguments);
    }

    protected final Object passOn(Method method, Object... arguments) {
        return Reflection.call(loadObject(), method, arguments);
    }
}
