package cacheguard.tests;

import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.Caching;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** A cached method of each kind. Its second argument stands for its query. */
public class Rows {
    @Cacheable(cacheNames = "rows", key = "#id")
    public String plain(String id, Callable<String> query) throws Exception {
        return query.call();
    }

    @Cacheable(cacheNames = "rows", key = "#id", sync = true)
    public String sync(String id, Callable<String> query) throws Exception {
        return query.call();
    }

    @Cacheable(cacheNames = "rows", key = "#id")
    public Optional<String> optional(String id, Callable<String> query) throws Exception {
        return Optional.ofNullable(query.call());
    }

    @Cacheable(cacheNames = "rows", key = "#id")
    public CompletableFuture<String> future(String id, Callable<String> query) {
        return later(query).toFuture();
    }

    @Cacheable(cacheNames = "rows", key = "#id", sync = true)
    public CompletableFuture<String> syncFuture(String id, Callable<String> query) {
        return later(query).toFuture();
    }

    @Cacheable(cacheNames = "rows", key = "#id")
    public Mono<String> mono(String id, Callable<String> query) {
        return later(query);
    }

    @Cacheable(cacheNames = "rows", key = "#id", sync = true)
    public Mono<String> syncMono(String id, Callable<String> query) {
        return later(query);
    }

    @Cacheable(cacheNames = "lists", key = "#id")
    public Flux<String> flux(String id, Callable<String> query) {
        return later(query).repeat(1);
    }

    private static Mono<String> later(Callable<String> query) {
        return Mono.fromCallable(query).subscribeOn(Schedulers.fromExecutor(task -> new Thread(task).start()));
    }

    @Cacheable(cacheNames = "rows", key = "#id", condition = "#id != 'skipped'", unless = "#result == 'vetoed'")
    public String choosy(String id, Callable<String> query) throws Exception {
        return query.call();
    }

    @Cacheable(
            cacheNames = {"rows", "others"},
            key = "#id")
    public String twice(String id, Callable<String> query) throws Exception {
        return query.call();
    }

    @Cacheable(
            cacheNames = {"rows", "others"},
            key = "#id")
    public CompletableFuture<String> futureTwice(String id, Callable<String> query) {
        return later(query).toFuture();
    }

    @CachePut(cacheNames = "rows", key = "#id")
    public String put(String id, String row) {
        return row;
    }

    @CachePut(cacheNames = "rows", key = "#id")
    public String putAfter(String id, Callable<String> update) throws Exception {
        return update.call();
    }

    @CacheEvict(cacheNames = "rows", key = "#id")
    public void evict(String id) {}

    @CacheEvict(cacheNames = "rows", key = "#id")
    public String evictAfter(String id, Callable<String> update) throws Exception {
        return update.call();
    }

    @CacheEvict(cacheNames = "rows", allEntries = true)
    public String evictAllAfter(Callable<String> update) throws Exception {
        return update.call();
    }

    @CacheEvict(cacheNames = "rows", key = "#id", beforeInvocation = true)
    public void evictFirst(String id) {}

    @CacheEvict(cacheNames = "rows", key = "#id", beforeInvocation = true)
    public void evictFirst(String id, Runnable update) {
        update.run();
    }

    @CacheEvict(cacheNames = "rows", allEntries = true, beforeInvocation = true)
    public void evictAllFirst(Runnable update) {
        update.run();
    }

    @CacheEvict(cacheNames = "rows", allEntries = true)
    public void evictAll() {}

    @Caching(put = @CachePut(cacheNames = "others", key = "#id"), evict = @CacheEvict(cacheNames = "rows", key = "#id"))
    public String move(String id, String row) {
        return row;
    }

    @Cacheable(
            cacheNames = {"others", "rows"},
            key = "#id")
    public String twiceBackwards(String id, Callable<String> query) throws Exception {
        return query.call();
    }

    @Cacheable(cacheNames = "rows", key = "#id")
    public Mono<String> monoOf(String id, Mono<String> query) {
        return query;
    }

    @Cacheable(cacheNames = "lists", key = "#id")
    public Flux<String> fluxOf(String id, Flux<String> query) {
        return query;
    }

    @CacheEvict(cacheNames = "rows", key = "#id")
    public Mono<String> evictAfter(String id, Mono<String> update) {
        return update;
    }

    @CacheEvict(cacheNames = "rows", key = "#id")
    public Flux<String> evictAfter(String id, Flux<String> updates) {
        return updates;
    }

    @CacheEvict(cacheNames = "rows", allEntries = true, condition = "#clears")
    public Mono<String> evictAllAfter(boolean clears, Mono<String> update) {
        return update;
    }

    @CacheEvict(cacheNames = "rows", key = "#id")
    public CompletableFuture<String> evictAfter(String id, CompletableFuture<String> update) {
        return update;
    }

    @CacheEvict(cacheNames = "rows", key = "#id", beforeInvocation = true)
    public Mono<String> evictBefore(String id, Mono<String> update) {
        return update;
    }

    @CachePut(cacheNames = "rows", key = "#id")
    public Mono<String> putAfter(String id, Mono<String> update) {
        return update;
    }
}
