package cacheguard.spring;

import cacheguard.spring.internal.cache.Finding;
import cacheguard.spring.internal.cache.ProtectingInterceptor;
import cacheguard.spring.internal.cache.Protections;
import cacheguard.spring.internal.redis.Server;
import cacheguard.spring.internal.redis.Servers;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.util.StringUtils;

/** Says which caches and templates are protected, and why the others aren't. */
final class Report {
    private final ConfigurableListableBeanFactory beans;
    private final Protections protections;

    Report(ConfigurableListableBeanFactory beans, Protections protections) {
        this.beans = beans;
        this.protections = protections;
    }

    List<Finding> findings() {
        Map<String, Set<String>> declared = new HashMap<>();
        String usual = usualManager();
        operations()
                .forEach(operation -> declared.computeIfAbsent(
                                StringUtils.hasText(operation.getCacheManager()) ? operation.getCacheManager() : usual,
                                it -> new HashSet<>())
                        .addAll(operation.getCacheNames()));
        List<Finding> all = new ArrayList<>(protections.findings(manager -> declared.getOrDefault(manager, Set.of())));
        for (String name : beans.getBeanNamesForType(CacheAspectSupport.class, false, false)) {
            if (!(beans.getSingleton(name) instanceof ProtectingInterceptor) && beans.containsSingleton(name)) {
                all.add(new Finding(
                        name, false, "it is not Spring's own CacheInterceptor. Its caches count as used by hand"));
            }
        }
        return all;
    }

    private String usualManager() {
        List<String> names = List.of(beans.getBeanNamesForType(CacheManager.class, false, false));
        return names.stream()
                .filter(name -> names.size() == 1
                        || beans.containsBeanDefinition(name)
                                && beans.getBeanDefinition(name).isPrimary())
                .findFirst()
                .orElse("");
    }

    /** Most caches are made at their first use, but the annotations name them. */
    private Stream<CacheOperation> operations() {
        CacheOperationSource source =
                beans.getBeanProvider(CacheOperationSource.class).getIfUnique();
        return Arrays.stream(source == null ? new String[0] : beans.getSingletonNames())
                .map(beans::getSingleton)
                .filter(bean -> bean instanceof Advised advised
                        && Arrays.stream(advised.getAdvisors())
                                .anyMatch(BeanFactoryCacheOperationSourceAdvisor.class::isInstance))
                .flatMap(bean -> {
                    Class<?> type = AopUtils.getTargetClass(bean);
                    return Arrays.stream(type.getMethods()).map(method -> source.getCacheOperations(method, type));
                })
                .filter(Objects::nonNull)
                .flatMap(Collection::stream);
    }

    void log() {
        List<Finding> all = findings();
        if (!all.isEmpty()) {
            boolean isAmiss = protections.servers.all().stream().anyMatch(server -> !server.isOn());
            System.getLogger("cacheguard")
                    .log(
                            isAmiss ? System.Logger.Level.WARNING : System.Logger.Level.INFO,
                            all.stream()
                                    .map(Finding::toString)
                                    .collect(Collectors.joining("\n  ", "What cacheguard protects:\n  ", "")));
        }
    }

    /** It has an {@code error} if a server is off or down. Whether the application is up is for Spring's own to say. */
    static Map<String, Object> healthOf(Servers servers) {
        Map<String, Object> details = new LinkedHashMap<>();
        details.put(
                "queuedInvalidations",
                servers.all().stream().mapToInt(Server::queued).sum());
        servers.all().stream()
                .map(Server::check)
                .filter(Objects::nonNull)
                .findFirst()
                .ifPresent(it -> details.put("error", it));
        return details;
    }
}
