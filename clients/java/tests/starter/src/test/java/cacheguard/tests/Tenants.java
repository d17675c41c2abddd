package cacheguard.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import cacheguard.internal.transport.Futures;
import java.lang.reflect.Proxy;
import java.time.Duration;
import java.util.Collection;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.function.UnaryOperator;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.cache.BatchStrategy;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.Cursor;
import org.springframework.data.redis.core.ScanOptions;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.serializer.StringRedisSerializer;
import org.springframework.util.ReflectionUtils;

/** The ways in which applications keep their tenants apart. Each is a configuration class. */
final class Tenants {
    private static final ThreadLocal<String> CURRENT = new ThreadLocal<>();
    static final RedisCacheConfiguration TEXT = RedisCacheConfiguration.defaultCacheConfig()
            .entryTtl(Duration.ofHours(1))
            .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()));

    private Tenants() {}

    static String current() {
        return String.valueOf(CURRENT.get());
    }

    static <T> T as(String tenant, Callable<T> work) {
        String before = CURRENT.get();
        CURRENT.set(tenant);
        try {
            return work.call();
        } catch (Exception error) {
            throw Futures.rethrow(error);
        } finally {
            CURRENT.set(before);
        }
    }

    static void as(String tenant, Runnable work) {
        as(tenant, () -> {
            work.run();
            return null;
        });
    }

    static RedisCacheWriter writer(RedisConnectionFactory factory) {
        return inTheForeground(RedisCacheWriter.nonLockingRedisCacheWriter(factory));
    }

    /** Spring Data 4 otherwise writes in the background, and a test would have to wait for each write. */
    private static RedisCacheWriter inTheForeground(RedisCacheWriter writer) {
        var inBackground = ReflectionUtils.findField(writer.getClass(), "asynchronousWrites");
        if (inBackground != null) {
            ReflectionUtils.makeAccessible(inBackground);
            ReflectionUtils.setField(inBackground, writer, false);
        }
        return writer;
    }

    /** A writer that changes each call's arguments first, and each value that it reads afterwards. */
    private static RedisCacheWriter around(
            RedisCacheWriter writer, BiConsumer<String, Object[]> before, UnaryOperator<byte[]> after) {
        return (RedisCacheWriter) Proxy.newProxyInstance(
                Tenants.class.getClassLoader(), new Class<?>[] {RedisCacheWriter.class}, (self, method, arguments) -> {
                    if (arguments != null && arguments.length > 1 && arguments[1] instanceof byte[]) {
                        before.accept(method.getName(), arguments);
                    }
                    Object result = method.invoke(writer, arguments);
                    return result instanceof byte[] bytes ? after.apply(bytes) : result;
                });
    }

    static byte[] scrambled(byte[] bytes) {
        byte[] result = bytes.clone();
        for (int index = 0; index < result.length; index++) {
            result[index] ^= (byte) current().length();
        }
        return result;
    }

    static class InTheCachesName {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return new RedisCacheManager(writer(factory), TEXT) {
                @Override
                public Cache getCache(String name) {
                    return super.getCache(name + ":" + current());
                }
            };
        }
    }

    static class InThePrefix {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return new RedisCacheManager(
                    writer(factory),
                    TEXT.computePrefixWith(name -> name + "::" + (CURRENT.get() == null ? "" : current() + ":")));
        }
    }

    static class InTheKeySerializer {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            StringRedisSerializer keys = new StringRedisSerializer() {
                @Override
                public byte[] serialize(String key) {
                    return super.serialize(CURRENT.get() == null ? key : current() + ":" + key);
                }
            };
            return new RedisCacheManager(
                    writer(factory), TEXT.serializeKeysWith(SerializationPair.fromSerializer(keys)));
        }
    }

    static class InTheWriter {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            BiConsumer<String, Object[]> prefixing = (method, arguments) ->
                    arguments[1] = (current() + ":" + new String((byte[]) arguments[1], UTF_8)).getBytes(UTF_8);
            return new RedisCacheManager(around(writer(factory), prefixing, bytes -> bytes), TEXT);
        }
    }

    static class InTheDecorator {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return new RedisCacheManager(writer(factory), TEXT) {
                @Override
                protected Cache decorateCache(Cache cache) {
                    return new TransactionAwareCacheDecorator(cache) {
                        @Override
                        public ValueWrapper get(Object key) {
                            return super.get(current() + key);
                        }

                        @Override
                        public void put(Object key, Object value) {
                            super.put(current() + key, value);
                        }

                        @Override
                        public void evict(Object key) {
                            super.evict(current() + key);
                        }
                    };
                }
            };
        }
    }

    static class InTheDatabaseNumber {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return new RedisCacheManager(writer(factory), TEXT);
        }

        @Bean
        LettuceConnectionFactory factory(Environment settings) {
            int port = settings.getRequiredProperty("spring.data.redis.port", int.class);
            LettuceConnectionFactory factory = new LettuceConnectionFactory("127.0.0.1", port) {
                @Override
                public RedisConnection getConnection() {
                    RedisConnection connection = super.getConnection();
                    connection.select(current().length());
                    return connection;
                }
            };
            factory.setShareNativeConnection(false);
            return factory;
        }
    }

    /** As every class of Kotlin's is. */
    static class InAFinalManager {
        static final class Manager extends RedisCacheManager {
            Manager(RedisCacheWriter writer) {
                super(writer, TEXT);
            }

            @Override
            public Cache getCache(String name) {
                return super.getCache(name + ":" + current());
            }
        }

        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return new Manager(writer(factory));
        }
    }

    static class EncryptingWriter {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            BiConsumer<String, Object[]> encrypting = (method, arguments) -> {
                if (method.equals("put")) {
                    arguments[2] = scrambled((byte[]) arguments[2]);
                }
            };
            return new RedisCacheManager(around(writer(factory), encrypting, Tenants::scrambled), TEXT);
        }
    }

    static class EncryptingSerializer {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            RedisSerializer<String> values = new StringRedisSerializer() {
                @Override
                public byte[] serialize(String value) {
                    return scrambled(super.serialize(value));
                }

                @Override
                public String deserialize(byte[] bytes) {
                    return super.deserialize(scrambled(bytes));
                }
            };
            return new RedisCacheManager(
                    writer(factory), TEXT.serializeValuesWith(SerializationPair.fromSerializer(values)));
        }
    }

    static class BehindADecoratingManager {
        @Bean
        CacheManager cacheManager(RedisConnectionFactory factory) {
            RedisCacheManager inner = new RedisCacheManager(writer(factory), TEXT);
            return new CacheManager() {
                @Override
                public Cache getCache(String name) {
                    Cache cache = inner.getCache(name + ":" + current());
                    return (Cache) Proxy.newProxyInstance(
                            Tenants.class.getClassLoader(),
                            new Class<?>[] {Cache.class},
                            (self, method, arguments) -> method.invoke(cache, arguments));
                }

                @Override
                public Collection<String> getCacheNames() {
                    return inner.getCacheNames();
                }
            };
        }
    }

    static class Deferring {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return RedisCacheManager.builder(writer(factory))
                    .cacheDefaults(TEXT)
                    .transactionAware()
                    .build();
        }
    }

    static class WithALevelInMemory {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            RedisCacheManager manager = new RedisCacheManager(writer(factory), TEXT) {
                @Override
                protected RedisCache createRedisCache(String name, RedisCacheConfiguration configuration) {
                    Map<Object, Object> near = new ConcurrentHashMap<>();
                    return new RedisCache(name, getCacheWriter(), configuration) {
                        @Override
                        protected Object lookup(Object key) {
                            return near.containsKey(key) ? near.get(key) : super.lookup(key);
                        }

                        @Override
                        public void put(Object key, Object value) {
                            near.put(key, value);
                            super.put(key, value);
                        }

                        @Override
                        public void evict(Object key) {
                            near.remove(key);
                            super.evict(key);
                        }
                    };
                }
            };
            manager.setTransactionAware(true);
            return manager;
        }
    }

    static class SparingClear {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            BatchStrategy sparing = (connection, name, pattern) -> {
                try (Cursor<byte[]> keys = connection
                        .keyCommands()
                        .scan(ScanOptions.scanOptions().match(pattern).build())) {
                    return keys.stream()
                            .filter(key -> !new String(key, UTF_8).endsWith("kept"))
                            .mapToLong(connection.keyCommands()::del)
                            .sum();
                }
            };
            return new RedisCacheManager(
                    inTheForeground(RedisCacheWriter.nonLockingRedisCacheWriter(factory, sparing)), TEXT);
        }
    }

    static class WildcardCache {
        @Bean
        RedisCacheManager cacheManager(RedisConnectionFactory factory) {
            return new RedisCacheManager(writer(factory), TEXT) {
                @Override
                protected RedisCache createRedisCache(String name, RedisCacheConfiguration configuration) {
                    return new RedisCache(name, getCacheWriter(), configuration) {
                        @Override
                        public void evict(Object key) {
                            clear(key.toString());
                        }
                    };
                }
            };
        }
    }
}
