package cacheguard.internal.transport;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.lang.reflect.Field;
import java.net.URI;
import java.net.URLDecoder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Makes Lettuce's clients, and reads the settings of the application's. */
public final class Lettuce {
    private Lettuce() {}

    /** The first URL's settings serve for all. Its user and database are the primary's, even under Sentinel. */
    public static AbstractRedisClient of(String urls, boolean isCluster, String sentinel, Duration timeout) {
        String[] words = urls.strip().split(",?\\s+");
        List<RedisURI> seeds = Arrays.stream(words).map(RedisURI::create).toList();
        RedisURI first = seeds.get(0);
        if (isCluster && sentinel != null || seeds.size() > 1 && !isCluster && sentinel == null) {
            throw new IllegalStateException("give one URL, or several with either cluster or sentinel");
        }
        if (seeds.stream().anyMatch(seed -> seed.isSsl() != first.isSsl())) {
            throw new IllegalStateException("the first URL's settings serve for all, so all or none must be rediss://");
        }
        first.setTimeout(timeout);
        if (isCluster) {
            return RedisClusterClient.create(seeds.stream()
                    .map(it -> at(first, it.getHost(), it.getPort()))
                    .toList());
        }
        for (int index = 0; sentinel != null && index < words.length; index++) {
            int port = URI.create(words[index]).getPort();
            RedisURI.Builder own = RedisURI.Builder.redis(seeds.get(index).getHost(), port < 0 ? 26379 : port)
                    .withSsl(first);
            String password = parameter(words[0], "sentinel_password", null);
            if (password != null) {
                own.withAuthentication(parameter(words[0], "sentinel_username", "default"), password);
            }
            first.getSentinels().add(own.build());
            first.setSentinelMasterId(sentinel);
        }
        return RedisClient.create(first);
    }

    private static String parameter(String url, String name, String otherwise) {
        Matcher found = Pattern.compile("[?&]" + name + "=([^&#]*)").matcher(url);
        return found.find() ? URLDecoder.decode(found.group(1), UTF_8) : otherwise;
    }

    /** Once its connections have had time to close, since it would warn of closing them twice. */
    public static void shutDown(AbstractRedisClient client) {
        CompletableFuture.delayedExecutor(200, TimeUnit.MILLISECONDS).execute(client::shutdownAsync);
    }

    static RuntimeException explained(Throwable error) {
        return Errors.explained(error, RedisCommandExecutionException.class::isInstance);
    }

    static RedisURI at(RedisURI settings, String host, int port) {
        return RedisURI.builder(settings).withHost(host).withPort(port).build();
    }

    /** Only they have the login and the TLS settings, and no public method gives them. */
    public static List<RedisURI> seedsOf(AbstractRedisClient client) {
        boolean isCluster = client instanceof RedisClusterClient;
        try {
            Field field = isCluster
                    ? RedisClusterClient.class.getDeclaredField("initialUris")
                    : RedisClient.class.getDeclaredField("redisURI");
            field.setAccessible(true);
            List<RedisURI> seeds = new ArrayList<>();
            (isCluster ? (Iterable<?>) field.get(client) : List.of(field.get(client)))
                    .forEach(it -> seeds.add((RedisURI) it));
            return seeds;
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException("This version of Lettuce is not supported", error);
        }
    }

    static RedisClient forOneNode(AbstractRedisClient cluster) {
        RedisClient client = RedisClient.create(cluster.getResources());
        client.setOptions(cluster.getOptions());
        return client;
    }
}
