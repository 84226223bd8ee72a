apiVersion: v2
name: thawline
description: Flink SQL views over Iceberg history and live Kafka, served over HTTP and MCP
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [flink-sql, iceberg, kafka, materialized-views, mcp]
