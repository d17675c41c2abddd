package cacheguard.tests;

import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.Id;
import jakarta.persistence.PersistenceContext;
import jakarta.persistence.Table;
import java.io.Serializable;
import java.util.concurrent.atomic.AtomicInteger;
import javax.sql.DataSource;
import org.apache.ibatis.annotations.Param;
import org.apache.ibatis.annotations.Select;
import org.apache.ibatis.annotations.Update;
import org.mybatis.spring.SqlSessionFactoryBean;
import org.mybatis.spring.SqlSessionTemplate;
import org.springframework.boot.autoconfigure.AutoConfigurationPackage;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;

/** An application with a real database, which it reaches by JDBC, by JPA under open-in-view, or by MyBatis. */
@Import({Requests.class, Shop.Catalog.class})
@AutoConfigurationPackage
class Shop {
    enum Access {
        JDBC,
        JPA,
        MYBATIS
    }

    @Entity
    @Table(name = "item")
    public static class Item {
        @Id
        int id;

        String name;
    }

    interface Mapper {
        @Select("select name from item where id = #{id}")
        String name(int id);

        @Update("update item set name = #{name} where id = #{id}")
        void rename(@Param("id") int id, @Param("name") String name);
    }

    record Renamed(int id, String name) implements Serializable {}

    @Bean
    Mapper mapper(DataSource pool) throws Exception {
        SqlSessionFactoryBean factory = new SqlSessionFactoryBean();
        factory.setDataSource(pool);
        factory.getObject().getConfiguration().addMapper(Mapper.class);
        return new SqlSessionTemplate(factory.getObject()).getMapper(Mapper.class);
    }

    static class Catalog {
        private final AtomicInteger queries = new AtomicInteger();
        private final JdbcTemplate jdbc;
        private final Mapper mapper;
        private volatile Access access;

        @PersistenceContext
        private EntityManager entities;

        Catalog(JdbcTemplate jdbc, Mapper mapper) {
            this.jdbc = jdbc;
            this.mapper = mapper;
        }

        public void use(Access chosen) {
            access = chosen;
            queries.set(0);
        }

        public int queries() {
            return queries.get();
        }

        public String select(int id) {
            return switch (access) {
                case JDBC -> jdbc.queryForObject("select name from item where id = ?", String.class, id);
                case JPA -> entities.find(Item.class, id).name;
                case MYBATIS -> mapper.name(id);
            };
        }

        public void update(int id, String name) {
            switch (access) {
                case JDBC -> jdbc.update("update item set name = ? where id = ?", name, id);
                case JPA ->
                    entities.createNativeQuery("update item set name = ?1 where id = ?2")
                            .setParameter(1, name)
                            .setParameter(2, id)
                            .executeUpdate();
                case MYBATIS -> mapper.rename(id, name);
            }
        }

        @Cacheable(cacheNames = "items", key = "#id")
        public String name(int id, Runnable first) {
            queries.incrementAndGet();
            first.run();
            return select(id);
        }

        @Transactional
        @CacheEvict(cacheNames = "items", key = "#id")
        public void rename(int id, String name, Runnable last) {
            update(id, name);
            last.run();
        }

        @Transactional
        @CachePut(cacheNames = "items", key = "#id")
        public String save(int id, String name, Runnable last) {
            update(id, name);
            last.run();
            return name;
        }

        @Transactional
        @CachePut(cacheNames = "renamed", key = "#result.id")
        public Renamed saveByResult(int id, String name, Runnable last) {
            update(id, name);
            last.run();
            return new Renamed(id, name);
        }

        @CacheEvict(cacheNames = "items", allEntries = true)
        public void evictAll() {}
    }
}
