package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.redis.Server;

/**
 * One line of the report: whether a cache, a manager or a template is protected, and how, or why not.
 *
 * @param isProtected null while that is unknown
 */
public record Finding(String subject, Boolean isProtected, String detail) {
    static Finding of(String subject, Server server, Layers layers) {
        if (server == null) {
            return layers.isElsewhere()
                    ? new Finding(subject, false, "it is not in Redis")
                    : new Finding(subject, null, "its way to Redis shows only at its first use");
        }
        String reason = server.reason();
        return new Finding(
                subject,
                reason == null,
                reason != null ? reason : layers.redissonMap() != null ? "from beside it" : "");
    }

    @Override
    public String toString() {
        String verdict = isProtected == null
                ? ": not known yet, since "
                : !isProtected ? ": not protected, since " : detail.isEmpty() ? ": protected" : ": protected, ";
        return subject + verdict + detail;
    }
}
