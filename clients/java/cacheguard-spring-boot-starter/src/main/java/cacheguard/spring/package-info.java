/** Protects the caches of every {@code RedisCacheManager} in a Spring Boot application. */
package cacheguard.spring;
