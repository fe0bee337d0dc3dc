<?xml version="1.0" encoding="UTF-8"?>
<!-- Scenarios for Open MQ's client. They run with the copy inside GlassFish. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ferrymq.tests</groupId>
    <artifactId>java</artifactId>
    <version>0</version>
  </parent>
  <artifactId>jms</artifactId>

  <dependencies>
    <dependency>
      <groupId>jakarta.jms</groupId>
      <artifactId>jakarta.jms-api</artifactId>
      <version>3.1.0</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>
</project>
