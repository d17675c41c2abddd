<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>cacheguard</groupId>
  <artifactId>cacheguard-other-lettuce</artifactId>
  <version>0.3.0</version>
  <packaging>pom</packaging>
  <description>The class path of another Lettuce, for clients/spec. It has no parent, which would choose Netty's version</description>

  <!-- The oldest is that of Spring Boot 3.2. -->
  <properties>
    <lettuce.version>6.3.2.RELEASE</lettuce.version>
    <mdep.outputFile>target/oldest</mdep.outputFile>
  </properties>
  <profiles>
    <profile>
      <id>newest</id>
      <properties>
        <lettuce.version>7.9.0.RELEASE</lettuce.version>
        <mdep.outputFile>target/newest</mdep.outputFile>
      </properties>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>io.lettuce</groupId>
      <artifactId>lettuce-core</artifactId>
      <version>${lettuce.version}</version>
    </dependency>
  </dependencies>

  <build>
    <defaultGoal>org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath</defaultGoal>
  </build>
</project>
