"""Drives the built `thawline` binary against a real Kafka and Iceberg tables from PyIceberg."""
