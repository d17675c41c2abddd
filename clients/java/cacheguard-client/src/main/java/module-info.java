/** A client for the cacheguard Redis module. The package {@code cacheguard} is all of its API. */
module cacheguard {
    requires transitive lettuce.core;
    requires com.github.benmanes.caffeine;
    requires static com.fasterxml.jackson.databind;
    requires static micrometer.core;

    exports cacheguard;
    exports cacheguard.internal.cache to
            cacheguard.spring;
    exports cacheguard.internal.client to
            cacheguard.spring;
    exports cacheguard.internal.transport to
            cacheguard.spring;
}
