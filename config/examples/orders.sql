-- Spend per customer over every order ever placed: history from Iceberg, then live from Kafka.
-- orders.py, next to this file, writes both.

CREATE CATALOG lake WITH (
  'type' = 'iceberg',
  'catalog-type' = 'sql',
  'uri' = 'sqlite:////tmp/thawline-example/catalog.db',
  'warehouse' = 'file:///tmp/thawline-example/warehouse'
);

CREATE TABLE orders (
  order_id BIGINT,
  customer_id BIGINT,
  amount DECIMAL(12, 2),
  placed_at TIMESTAMP(3),
  WATERMARK FOR placed_at AS placed_at - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = 'orders',
  'properties.bootstrap.servers' = '127.0.0.1:9092',
  'format' = 'json',
  -- Each lake row records its Kafka position, so Kafka takes over at exactly the next record.
  'history.table' = 'lake.shop.orders',
  'history.partition-column' = 'kafka_partition',
  'history.offset-column' = 'kafka_offset',
  'history.timestamp-column' = 'kafka_timestamp'
);

CREATE MATERIALIZED VIEW spend AS
SELECT customer_id, COUNT(*) AS orders, SUM(amount) AS total, MAX(placed_at) AS last_order_at
FROM orders
GROUP BY customer_id;

CREATE INDEX ON spend (total);
