package cacheguard.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import cacheguard.testing.RedisServer;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.jar.JarFile;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** What a user installs, in projects of their own that follow the README. */
@Timeout(value = 10, unit = TimeUnit.MINUTES)
class InstallTest {
    private static final Path LIBRARIES = Path.of("../..").toAbsolutePath().normalize();

    @TempDir
    static Path folder;

    @AutoClose
    private final RedisServer server = RedisServer.start();

    @TempDir
    private Path project;

    /** Into a repository that borrows the user's downloads, and leaves the user's own cacheguard alone. */
    @BeforeAll
    @Timeout(value = 10, unit = TimeUnit.MINUTES)
    static void installFromACopyThatIsThenDeleted() throws Exception {
        Path repository = Files.createDirectory(folder.resolve("repository"));
        try (Stream<Path> groups = Files.list(Path.of(System.getProperty("localRepository")))) {
            for (Path group : groups.filter(it -> !it.endsWith("cacheguard")).toList()) {
                Files.createSymbolicLink(repository.resolve(group.getFileName()), group);
            }
        }
        Path copy = Files.createDirectory(folder.resolve("copy"));
        run(LIBRARIES, "tar", "--exclude=target", "-cf", folder + "/copy.tar", ".");
        run(copy, "tar", "-xf", "../copy.tar");
        maven(copy, "install");
        run(folder, "rm", "-r", "copy");
    }

    private static String run(Path directory, String... command) throws Exception {
        Process process = new ProcessBuilder(command)
                .directory(directory.toFile())
                .redirectErrorStream(true)
                .start();
        String printed = new String(process.getInputStream().readAllBytes(), UTF_8);
        assertThat(process.waitFor()).as(printed).isZero();
        return printed;
    }

    private static void maven(Path directory, String goal) throws Exception {
        run(directory, "mvn", "-B", "-q", "-Dmaven.repo.local=" + folder + "/repository", goal);
    }

    private static String inTheReadme(String language, String start) throws IOException {
        Matcher block = Pattern.compile("```" + language + "\n(" + Pattern.quote(start) + ".*?)```", Pattern.DOTALL)
                .matcher(Files.readString(LIBRARIES.resolve("README.md")));
        assertThat(block.find()).isTrue();
        return block.group(1);
    }

    private List<String> linesOf(String pom, String source, String argument) throws Exception {
        Files.writeString(project.resolve("pom.xml"), """
                <project>
                  <modelVersion>4.0.0</modelVersion>
                  <groupId>user</groupId><artifactId>app</artifactId><version>1</version>
                  <properties><mdep.outputFile>classpath</mdep.outputFile></properties>
                  %s
                </project>""".formatted(pom));
        Files.writeString(project.resolve("App.java"), "package user;\n" + source);
        maven(project, "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath");
        String classPath = Files.readString(project.resolve("classpath")) + File.pathSeparator + ".";
        String programs = System.getProperty("java.home") + "/bin/";
        run(project, programs + "javac", "-cp", classPath, "-d", ".", "App.java");
        return run(project, programs + "java", "-cp", classPath, "user.App", argument)
                .lines()
                .toList();
    }

    @Test
    void theStartersDependencyProtectsAnApplication() throws Exception {
        String pom = """
                <dependencyManagement><dependencies><dependency>
                  <groupId>org.springframework.boot</groupId><artifactId>spring-boot-dependencies</artifactId>
                  <version>%s</version><type>pom</type><scope>import</scope>
                </dependency></dependencies></dependencyManagement>
                <dependencies>
                  <dependency>
                    <groupId>org.springframework.boot</groupId><artifactId>spring-boot-starter-cache</artifactId>
                  </dependency>
                  <dependency>
                    <groupId>org.springframework.boot</groupId><artifactId>spring-boot-starter-data-redis</artifactId>
                  </dependency>
                  %s
                </dependencies>""".formatted(System.getProperty("boot4.version"), inTheReadme("xml", "<dependency>"));
        String source = """
                @org.springframework.boot.autoconfigure.SpringBootApplication
                @org.springframework.cache.annotation.EnableCaching
                public class App {
                    @org.springframework.cache.annotation.Cacheable("products")
                    public String product(long id) {
                        System.out.println("query");
                        return "kettle";
                    }

                    public static void main(String[] arguments) {
                        try (var context = org.springframework.boot.SpringApplication.run(App.class, arguments)) {
                            context.getBean(App.class).product(42);
                            context.getBean(App.class).product(42);
                        }
                    }
                }""";
        assertThat(linesOf(pom, source, "--spring.data.redis.url=" + server.url()))
                .containsOnlyOnce("query");
        assertThat(server.stat("fills")).isOne();
    }

    @Test
    void theClientRunsItsExample() throws Exception {
        String dependency = inTheReadme("xml", "<dependency>").replace("spring-boot-starter", "client");
        String source = """
                import cacheguard.*;
                import java.time.Duration;

                public class App {
                    static App database = new App(), report = database;

                    String findName(int id) { System.out.println("query"); return "kettle"; }

                    void write(long fence) { System.out.println("report"); }

                    public static void main(String[] arguments) {
                        %s
                        redis.close();
                    }
                }""".formatted(
                        inTheReadme("java", "Cacheguard redis").replace("\"redis://127.0.0.1:6390\"", "arguments[0]"));
        assertThat(linesOf("<dependencies>" + dependency + "</dependencies>", source, server.url()))
                .containsSubsequence("query", "report");
        assertThat(server.stat("fills")).isOne();
        assertThat(server.text("DBSIZE")).isEqualTo("0");
    }

    @Test
    void eachJarHasTheLicence() throws Exception {
        try (Stream<Path> files = Files.walk(folder.resolve("repository/cacheguard"))) {
            List<Path> jars = files.filter(it -> it.toString().endsWith(".jar")).toList();
            assertThat(jars).hasSize(2);
            for (Path jar : jars) {
                try (var opened = new JarFile(jar.toFile())) {
                    assertThat(opened.getEntry("META-INF/LICENSE")).isNotNull();
                }
            }
        }
    }
}
