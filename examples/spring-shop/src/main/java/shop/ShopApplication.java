package shop;

import cacheguard.spring.CacheGate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;

@SpringBootApplication
@EnableCaching
public class ShopApplication {
    public static void main(String[] arguments) {
        SpringApplication.run(ShopApplication.class, arguments);
    }

    /** A made-up id gets "not found" without a query. */
    @Bean
    CacheGate productIds(Database database) {
        return new CacheGate("products", 10_000, each -> database.ids().forEach(each));
    }
}
