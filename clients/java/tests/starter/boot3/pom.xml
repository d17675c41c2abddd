<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>cacheguard</groupId>
    <artifactId>cacheguard-starter-tests</artifactId>
    <version>0.3.0</version>
    <relativePath>../pom.xml</relativePath>
  </parent>
  <artifactId>cacheguard-boot3-tests</artifactId>
  <description>On the last Spring Boot 3</description>
</project>
