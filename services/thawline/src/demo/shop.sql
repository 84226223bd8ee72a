CREATE CATALOG lake WITH (
  'type' = 'iceberg',
  'catalog-type' = 'sql',
  'uri' = 'sqlite:///{directory}/catalog.db'
);

CREATE TABLE orders (
  order_id BIGINT,
  customer_id BIGINT,
  amount DECIMAL(12, 2)
) WITH (
  'connector' = 'kafka',
  'topic' = 'orders',
  'properties.bootstrap.servers' = '{kafka}',
  'format' = 'json',
  'history.table' = 'lake.shop.orders',
  'history.partition-column' = 'kafka_partition',
  'history.offset-column' = 'kafka_offset'
);

CREATE MATERIALIZED VIEW spend COMMENT 'What each customer has ordered, ever.' AS
SELECT customer_id, COUNT(*) AS orders, SUM(amount) AS total, LAST_VALUE(order_id) AS last_order
FROM orders
GROUP BY customer_id;

CREATE INDEX ON spend (total);
