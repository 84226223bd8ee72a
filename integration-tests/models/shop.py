"""A shop small enough to check by eye: the job that tests of the serving API read."""

from harness.job import Job
from harness.scenario import Scenario
from harness.source import Encoding, upsert
from models.orders import COLUMNS

ORDERS = [(1, 1, 500), (2, 1, 250), (3, 2, 100), (4, 3, 900), (5, 3, None), (6, 4, 100), (7, 5, 40)]
CUSTOMERS = [(1, "Ada", "north"), (2, "Bo", "north"), (3, "Cy", "south"), (4, "Di's", None)]
VIEWS = """
CREATE MATERIALIZED VIEW spend COMMENT 'What each customer has paid' AS
SELECT customer, COUNT(*) AS orders, SUM(cents) AS total FROM orders GROUP BY customer;
CREATE INDEX ON spend (total);
CREATE MATERIALIZED VIEW people AS SELECT id, name, region FROM customers;
CREATE VIEW paid AS SELECT cents FROM orders WHERE cents IS NOT NULL;
CREATE MATERIALIZED VIEW amounts AS SELECT cents FROM paid;
"""


def open_shop(scenario: Scenario, name: str = "shop") -> Job:
    """The job, live with every record applied. Its sources are orders and customers."""
    orders = scenario.source("orders", COLUMNS)
    orders.produce({"id": n, "customer": customer, "cents": cents} for n, customer, cents in ORDERS)
    customers = scenario.source(
        "customers",
        "id BIGINT, name STRING, region STRING COMMENT 'Sales area', PRIMARY KEY (id) NOT ENFORCED",
        Encoding.UPSERT,
    )
    customers.topic.produce(
        upsert({"id": n}, {"name": person, "region": region}) for n, person, region in CUSTOMERS
    )
    job = scenario.live(VIEWS, orders, customers, name=name)
    job.catch_up("spend")
    return job
