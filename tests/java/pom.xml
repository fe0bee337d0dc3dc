<?xml version="1.0" encoding="UTF-8"?>
<!-- The Java programs that the tests run against the broker. They are built into target/java. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ferrymq.tests</groupId>
  <artifactId>java</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <modules>
    <module>jms</module>
    <module>glassfish</module>
    <module>spring</module>
  </modules>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- With .mvn here, this is the folder of this file in every module. -->
    <root>${maven.multiModuleProjectDirectory}</root>
    <built>${root}/../../target/java</built>
  </properties>

  <build>
    <directory>${built}/${project.artifactId}</directory>
    <finalName>${project.artifactId}</finalName>
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-dependency-plugin</artifactId>
          <version>3.8.1</version>
        </plugin>
      </plugins>
    </pluginManagement>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.0</version>
        <configuration>
          <parameters>true</parameters>
          <compilerArgs>
            <arg>-Xlint:all,-processing,-classfile,-path,-serial,-try</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <configLocation>${root}/checkstyle.xml</configLocation>
          <consoleOutput>true</consoleOutput>
        </configuration>
        <dependencies>
          <dependency>
            <groupId>com.puppycrawl.tools</groupId>
            <artifactId>checkstyle</artifactId>
            <version>10.26.1</version>
          </dependency>
        </dependencies>
      </plugin>
    </plugins>
  </build>
</project>
