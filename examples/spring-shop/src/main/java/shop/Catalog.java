package shop;

import cacheguard.spring.CacheTags;
import cacheguard.spring.TagEvictions;
import java.util.List;
import java.util.Optional;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

@Service
public class Catalog {
    private final Database database;
    private final TagEvictions tags;

    Catalog(Database database, TagEvictions tags) {
        this.database = database;
        this.tags = tags;
    }

    @Cacheable("products")
    public Optional<Product> product(long id) {
        return database.find(id);
    }

    @Cacheable("listings")
    public List<Product> listing(String category) {
        List<Product> products = database.inCategory(category);
        products.forEach(product -> CacheTags.add("product:" + product.id()));
        return products;
    }

    /** Both evictions take effect at once, and again at the commit. */
    @Transactional
    @CacheEvict(cacheNames = "products", key = "#id")
    public boolean changePrice(long id, int cents) {
        tags.evict("product:" + id);
        return database.setPrice(id, cents);
    }
}
