package cacheguard.testing;

import static cacheguard.testing.Waits.waitUntil;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.sql.DriverManager;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** PostgreSQL or MariaDB on loopback, in a directory of its own. */
public final class DatabaseServer implements AutoCloseable {
    public enum Kind {
        POSTGRESQL,
        MARIADB
    }

    public final String url;

    private final Path directory;
    private final Process process;

    public DatabaseServer(Kind kind) throws IOException {
        int port = Waits.freePort();
        directory = Files.createTempDirectory("cacheguard-");
        Files.setPosixFilePermissions(directory, PosixFilePermissions.fromString("rwxrwxrwx"));
        String data = directory.resolve("data").toString();
        if (kind == Kind.POSTGRESQL) {
            finish(run(program("initdb"), "--no-sync", "--auth=trust", "--username=shop", data));
            process = run(program("postgres"), "-D", data, "-F", "-h", "127.0.0.1", "-k", "", "-p", "" + port);
            url = "jdbc:postgresql://127.0.0.1:" + port + "/postgres?user=shop";
        } else {
            finish(run("mkdir", "-p", data + "/shop"));
            process = run(
                    program("mariadbd"),
                    "--no-defaults",
                    "--datadir=" + data,
                    "--skip-grant-tables",
                    "--bind-address=127.0.0.1",
                    "--port=" + port,
                    "--socket=socket",
                    "--innodb-flush-log-at-trx-commit=0",
                    "--innodb-log-file-size=8M");
            url = "jdbc:mariadb://127.0.0.1:" + port + "/shop?user=shop";
        }
        waitUntil("the database starts", () -> {
            if (!process.isAlive()) {
                throw new AssertionError(Files.readString(directory.resolve("log")));
            }
            DriverManager.getConnection(url).close();
            return true;
        });
    }

    /** Debian keeps them off a user's path. */
    private static String program(String name) throws IOException {
        Path versions = Path.of("/usr/lib/postgresql");
        try (Stream<Path> each = Files.isDirectory(versions) ? Files.list(versions) : Stream.empty()) {
            return Stream.concat(each.map(it -> it.resolve("bin")), Stream.of(Path.of("/usr/sbin")))
                    .map(it -> it.resolve(name))
                    .filter(Files::isExecutable)
                    .map(Path::toString)
                    .findFirst()
                    .orElse(name);
        }
    }

    private Process run(String... words) throws IOException {
        List<String> command = new ArrayList<>(List.of(words));
        // Neither runs as root.
        if (System.getProperty("user.name").equals("root")) {
            command.addAll(0, List.of("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"));
        }
        return new ProcessBuilder(command)
                .directory(directory.toFile())
                .redirectErrorStream(true)
                .redirectOutput(directory.resolve("log").toFile())
                .start();
    }

    private void finish(Process step) throws IOException {
        if (step.onExit().join().exitValue() != 0) {
            throw new IOException(Files.readString(directory.resolve("log")));
        }
    }

    @Override
    public void close() throws IOException {
        List<ProcessHandle> workers = process.descendants().toList();
        process.destroyForcibly().onExit().join();
        workers.forEach(ProcessHandle::destroyForcibly);
        RedisServer.remove(directory);
    }
}
