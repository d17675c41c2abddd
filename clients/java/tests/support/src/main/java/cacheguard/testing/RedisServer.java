package cacheguard.testing;

import static cacheguard.testing.Waits.waitUntil;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.output.NestedMultiOutput;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * A server in a directory of its own. {@code REDIS_SERVER} names the program, and {@code CACHEGUARD_LIB} the module.
 */
public final class RedisServer implements AutoCloseable {
    private static final RedisClient CLIENT = RedisClient.create();

    public final int port = Waits.freePort();
    public final Path directory;
    private final List<String> command;
    private Process process;
    private StatefulRedisConnection<String, String> admin;

    private RedisServer(String config, String... options) {
        try {
            directory = Files.createTempDirectory("cacheguard-");
            Files.writeString(directory.resolve("redis.conf"), "bind 127.0.0.1\nport " + port + "\n" + config + "\n");
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        command = new ArrayList<>(List.of(System.getenv().getOrDefault("REDIS_SERVER", "redis-server"), "redis.conf"));
        command.addAll(List.of(options));
        restart();
    }

    public static RedisServer start(String... lines) {
        String library =
                Objects.requireNonNull(System.getenv("CACHEGUARD_LIB"), "set CACHEGUARD_LIB, or use make test-java");
        return bare("loadmodule \"" + library + "\"\n" + String.join("\n", lines));
    }

    public static RedisServer bare(String config) {
        return new RedisServer("save \"\"\nenable-debug-command yes\nrepl-diskless-sync-delay 0\n" + config);
    }

    /** A quorum by itself. The primary's name is {@code main}. */
    public static RedisServer sentinelOf(int primaryPort) {
        return new RedisServer(
                "sentinel monitor main 127.0.0.1 " + primaryPort
                        + " 1\nsentinel down-after-milliseconds main 600000\nsentinel failover-timeout main 5000",
                "--sentinel");
    }

    public String url() {
        return "redis://127.0.0.1:" + port;
    }

    public void restart() {
        kill();
        Path log = directory.resolve("log");
        try {
            process = new ProcessBuilder(command)
                    .directory(directory.toFile())
                    .redirectErrorStream(true)
                    .redirectOutput(log.toFile())
                    .start();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        waitUntil(
                "the server starts",
                () -> !process.isAlive() || log().contains("eady to accept") || log().contains("+monitor"));
        if (!process.isAlive()) {
            throw new IllegalStateException(log());
        }
        admin = CLIENT.connect(RedisURI.create(url()));
    }

    public String log() {
        try {
            return Files.readString(directory.resolve("log"));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Runs a command whose words are split at spaces. A reply that is no list comes as a list of one. */
    public List<Object> call(String text) {
        String[] words = text.split(" ");
        CommandArgs<String, String> arguments = new CommandArgs<>(StringCodec.UTF8);
        Arrays.stream(words).skip(1).forEach(arguments::add);
        return admin.sync().dispatch(new Word(words[0]), new NestedMultiOutput<>(StringCodec.UTF8), arguments);
    }

    private record Word(String name) implements ProtocolKeyword {
        @Override
        public byte[] getBytes() {
            return name.getBytes(UTF_8);
        }
    }

    public String text(String command) {
        return String.valueOf(call(command).get(0));
    }

    public Object field(String command, String name) {
        List<Object> pairs = call(command);
        return pairs.get(pairs.indexOf(name) + 1);
    }

    public long stat(String name) {
        return (Long) field("CACHE.STATS", name);
    }

    public String state(String key) {
        return (String) field("CACHE.INSPECT " + key, "state");
    }

    /** In ms, as {@code PTTL} gives it. */
    public long ttl(String key) {
        return Long.parseLong(text("PTTL " + key));
    }

    /** How often the command has run. */
    public long calls(String command) {
        return Long.parseLong("0" + info("cmdstat_" + command).replaceAll("calls=|,.*", ""));
    }

    /** The token of a lease that lasts. */
    public String lease(String key) {
        return (String) call("CACHE.GETORMARK " + key + " LEASE 9m").get(2);
    }

    public String info(String name) {
        return text("INFO ALL")
                .lines()
                .filter(line -> line.startsWith(name + ":"))
                .map(line -> line.substring(name.length() + 1))
                .findFirst()
                .orElse("");
    }

    /** It stops answering, though its connections stay open. */
    public void freeze() {
        try {
            new ProcessBuilder("sh", "-c", "kill -STOP " + process.pid())
                    .start()
                    .onExit()
                    .join();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public void kill() {
        if (process != null) {
            Optional.ofNullable(admin).ifPresent(StatefulRedisConnection::close);
            process.destroyForcibly().onExit().join();
            process = null;
        }
    }

    @Override
    public void close() throws IOException {
        kill();
        remove(directory);
    }

    static void remove(Path directory) throws IOException {
        try (Stream<Path> files = Files.walk(directory)) {
            files.sorted(Comparator.reverseOrder())
                    .forEach(file -> file.toFile().delete());
        }
    }
}
