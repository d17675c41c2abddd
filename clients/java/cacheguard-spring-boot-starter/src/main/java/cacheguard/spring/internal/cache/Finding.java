package cacheguard.spring.internal.cache;

import cacheguard.spring.internal.redis.Server;

/** One line of the report: whether a cache, a manager or a template is protected, and how, or why not. */
public record Finding(String subject, boolean isProtected, String detail) {
    static Finding of(String subject, Server server, Layers layers) {
        if (server == null) {
            return new Finding(
                    subject,
                    false,
                    layers.isElsewhere() ? "it is not in Redis" : "its way to Redis shows only at its first use");
        }
        String reason = server.reason();
        return new Finding(
                subject,
                reason == null,
                reason != null ? reason : layers.redissonMap() != null ? "from beside it" : "");
    }

    @Override
    public String toString() {
        return subject
                + (isProtected
                        ? ": protected" + (detail.isEmpty() ? "" : ", " + detail)
                        : ": not protected, since " + detail);
    }
}
