<?xml version="1.0" encoding="UTF-8"?>
<!-- Pulsar's poms name other repositories. Everything that the broker needs is on Maven Central. -->
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
  <mirrors>
    <mirror>
      <id>central</id>
      <mirrorOf>*</mirrorOf>
      <url>https://repo.maven.apache.org/maven2</url>
    </mirror>
  </mirrors>
</settings>
