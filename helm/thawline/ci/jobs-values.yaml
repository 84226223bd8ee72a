# A job in values, whose broker and topic come from a Secret.
auth:
  existingSecret: thawline-keys
secrets:
  existingSecret: thawline-kafka
jobs:
  shop:
    wait: true
    lookup:
      view: spend
      where: {customer: "3"}
    sql: |
      CREATE TABLE orders (id BIGINT, customer BIGINT, cents BIGINT) WITH (
        'connector' = 'kafka',
        'topic' = '${secret:TOPIC}',
        'properties.bootstrap.servers' = '${secret:BROKERS}',
        'format' = 'json'
      );

      CREATE MATERIALIZED VIEW spend AS
      SELECT customer, COUNT(*) AS orders, SUM(cents) AS total FROM orders GROUP BY customer;
