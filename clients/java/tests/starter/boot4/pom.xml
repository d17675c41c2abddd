<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>cacheguard</groupId>
    <artifactId>cacheguard-starter-tests</artifactId>
    <version>0.3.0</version>
    <relativePath>../pom.xml</relativePath>
  </parent>
  <artifactId>cacheguard-boot4-tests</artifactId>
  <description>On Spring Boot 4</description>

  <properties>
    <boot.version>${boot4.version}</boot.version>
    <mybatis-spring.version>4.1.0</mybatis-spring.version>
    <redisson.version>4.6.1</redisson.version>
    <redisson-spring-data>redisson-spring-data-41</redisson-spring-data>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.redisson</groupId>
      <artifactId>redisson-spring-cache</artifactId>
      <version>${redisson.version}</version>
      <scope>test</scope>
    </dependency>
  </dependencies>
</project>
