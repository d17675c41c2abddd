package cacheguard.tests;

import static cacheguard.testing.Waits.start;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/** Hand-written code in {@code @Async} and {@code @Scheduled} methods. */
class TasksTest {
    @AutoClose
    private final Apps apps = new Apps();

    public static class Jobs {
        private final StringRedisTemplate redis;
        private final CompletableFuture<Long> scheduled = new CompletableFuture<>();

        Jobs(StringRedisTemplate redis) {
            this.redis = redis;
        }

        /** Another deletes the key during its query. It gives the seconds that its row got. */
        private long cacheAnOldRow(String key) {
            redis.opsForValue().get(key);
            start(() -> redis.delete(key)).join();
            redis.opsForValue().set(key, "old", Duration.ofHours(1));
            return redis.getExpire(key);
        }

        @Async
        public CompletableFuture<Long> later() {
            return CompletableFuture.completedFuture(cacheAnOldRow("async"));
        }

        @Scheduled(fixedDelay = 3_600_000)
        public void hourly() {
            scheduled.complete(cacheAnOldRow("scheduled"));
        }

        public CompletableFuture<Long> scheduled() {
            return scheduled;
        }
    }

    @EnableAsync
    @EnableScheduling
    @Import(Jobs.class)
    static class WithJobs {
        @Bean
        ThreadPoolTaskScheduler taskScheduler() {
            ThreadPoolTaskScheduler scheduler = new ThreadPoolTaskScheduler();
            scheduler.setRemoveOnCancelPolicy(true);
            return scheduler;
        }
    }

    @ParameterizedTest
    @EnumSource
    void aSetCannotUndoADeleteAndTheExecutorIsAsItWas(Side side) {
        var context = side.start(apps, WithJobs.class);
        Jobs jobs = context.getBean(Jobs.class);
        assertThat(List.of(jobs.later().join(), jobs.scheduled().join()))
                .allMatch(seconds -> seconds > 1 == (side == Side.STOCK));

        ThreadPoolTaskScheduler scheduler = context.getBean(ThreadPoolTaskScheduler.class);
        IntStream.range(0, 100)
                .forEach(turn -> scheduler
                        .schedule(() -> {}, Instant.now().plusSeconds(3600))
                        .cancel(false));
        assertThat(scheduler.getScheduledThreadPoolExecutor().getQueue()).hasSizeLessThan(2);
    }
}
