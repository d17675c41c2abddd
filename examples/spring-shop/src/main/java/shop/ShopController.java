package shop;

import java.util.List;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RestController;

@RestController
class ShopController {
    private final Catalog catalog;
    private final Orders orders;
    private final Database database;

    ShopController(Catalog catalog, Orders orders, Database database) {
        this.catalog = catalog;
        this.orders = orders;
        this.database = database;
    }

    @GetMapping("/products/{id}")
    ResponseEntity<Product> product(@PathVariable long id) {
        return ResponseEntity.of(catalog.product(id));
    }

    @GetMapping("/categories/{name}")
    List<Product> listing(@PathVariable String name) {
        return catalog.listing(name);
    }

    @PutMapping("/products/{id}/price/{cents}")
    ResponseEntity<Void> changePrice(@PathVariable long id, @PathVariable int cents) {
        if (cents < 0) {
            return ResponseEntity.badRequest().build();
        }
        return ResponseEntity.status(catalog.changePrice(id, cents) ? HttpStatus.NO_CONTENT : HttpStatus.NOT_FOUND)
                .build();
    }

    @PostMapping("/products/{id}/orders")
    ResponseEntity<Void> order(@PathVariable long id) throws InterruptedException {
        return ResponseEntity.status(orders.sellOne(id) ? HttpStatus.CREATED : HttpStatus.CONFLICT)
                .build();
    }

    @GetMapping("/queries")
    long queries() {
        return database.queries();
    }
}
