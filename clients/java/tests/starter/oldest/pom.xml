<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>cacheguard</groupId>
    <artifactId>cacheguard-starter-tests</artifactId>
    <version>0.3.0</version>
    <relativePath>../pom.xml</relativePath>
  </parent>
  <artifactId>cacheguard-oldest-boot-tests</artifactId>
  <description>On the oldest Spring Boot that is supported</description>

  <properties>
    <boot.version>3.2.12</boot.version>
    <redisson.version>3.34.1</redisson.version>
    <redisson-spring-data>redisson-spring-data-32</redisson-spring-data>
  </properties>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.junit</groupId>
        <artifactId>junit-bom</artifactId>
        <version>5.12.2</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
</project>
