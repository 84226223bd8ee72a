"""Jobs whose cost is their state. Sizes are those at scale 1."""

from dataclasses import replace

from benchmarks.datasets import Table
from benchmarks.workloads import tpch
from benchmarks.workloads.generators import (
    generate,
    one_of,
    random_below,
    random_key,
    random_text,
    scaled,
)
from benchmarks.workloads.model import MINI_BATCH, Workload


def workloads(scale: float) -> dict[str, Workload]:
    skewed = group_by(scaled(6_000_000, scale), scaled(1_500_000, scale), skewed=True)
    return {
        "group-by": group_by(scaled(20_000_000, scale), scaled(5_000_000, scale)),
        "latest-row": _latest_row(scale),
        "top-n": _top_n(scale),
        "tpch-join": _tpch_join(scale),
        "changelog-join": _changelog_join(scale),
        "distinct-counts": _distinct_counts(scale),
        # A mini-batch folds the hot key's rows before they are shuffled.
        "skewed-keys": replace(skewed, flink_options=MINI_BATCH),
        "long-keys": _long_keys(scale),
        "wide-rows": _wide_rows(scale),
        "large-join": _large_join(scale),
    }


def group_by(rows: int, keys: int, *, skewed: bool = False) -> Workload:
    """With `skewed`, a random half of the rows has one key."""
    account = random_below("account", keys)
    if skewed:
        account = f"CASE WHEN {random_below('hot', 2)} = 0 THEN 42 ELSE {account} END"
    payments = Table(
        "payments",
        "account_id BIGINT, cents BIGINT",
        generate(rows, account_id=account, cents=random_below("cents", 100_000)),
    )
    query = """
        SELECT account_id, COUNT(*) AS payments, SUM(cents) AS total, MAX(cents) AS largest
        FROM payments GROUP BY account_id"""
    return Workload([payments], query, streams_topology="totals", is_aggregate=True)


def _latest_row(scale: float) -> Workload:
    profiles = Table(
        "profiles",
        "user_id BIGINT, email STRING, points BIGINT",
        generate(
            scaled(16_000_000, scale),
            user_id=random_key("user", scaled(4_000_000, scale)),
            email=f"'user' || {random_below('email', 10**9)} || '@example.com'",
            points=random_below("points", 1_000_000),
        ),
        primary_key="user_id",
    )
    return Workload([profiles], "SELECT * FROM profiles", streams_topology="latest")


def _top_n(scale: float) -> Workload:
    games = Table(
        "games",
        "game_id BIGINT, player_id BIGINT, score BIGINT",
        generate(
            scaled(6_000_000, scale),
            game_id="seq",
            player_id=random_below("player", scaled(600_000, scale)),
            score=random_below("score", 1_000_000),
        ),
    )
    query = """
        SELECT player_id, place, game_id, score FROM (
          SELECT *, ROW_NUMBER() OVER (PARTITION BY player_id ORDER BY score DESC, game_id) AS place
          FROM games
        ) WHERE place <= 3"""
    # Fifty times the default number of rows cached on the heap, per slot.
    cache = {"table.exec.rank.topn-cache-size": "500000"}
    return Workload([games], query, "1, 2", flink_options=cache)


def _tpch_join(scale: float) -> Workload:
    columns = {
        "customer": "c_custkey BIGINT, c_name STRING",
        "orders": "o_orderkey BIGINT, o_custkey BIGINT",
        "lineitem": "l_orderkey BIGINT, l_extendedprice DECIMAL(15, 2), l_discount DECIMAL(15, 2)",
    }
    query = """
        SELECT c_custkey, c_name, COUNT(*) AS items,
               SUM(l_extendedprice * (1 - l_discount)) AS revenue
        FROM customer
        JOIN orders ON o_custkey = c_custkey
        JOIN lineitem ON l_orderkey = o_orderkey
        GROUP BY c_custkey, c_name"""
    tables = [tpch.table(name, ddl, scale) for name, ddl in columns.items()]
    # Neighbouring line items update one customer, which a mini-batch folds into one write.
    # In batch mode, Flink 2.3's adaptive join fails on this query with a NullPointerException.
    joins = ("adaptive-broadcast-join", "skewed-join-optimization")
    fixed_joins = {f"table.optimizer.{join}.strategy": "none" for join in joins}
    return Workload(tables, query, "1, 2", flink_options=MINI_BATCH | fixed_joins)


def _changelog_join(scale: float) -> Workload:
    """Five upsert tables. A new version of an order may name another customer, product or shop."""
    keys = {"order": 1_000_000, "customer": 300_000, "product": 100_000, "shop": 10_000}
    keys = {name: scaled(count, scale) for name, count in keys.items()}

    def upserts(name: str, entity: str, columns: str, **values: str) -> Table:
        key = f"{entity}_id"
        rows = generate(keys[entity] * 3 // 2, **{key: random_key(name, keys[entity])}, **values)
        return Table(name, f"{key} BIGINT, {columns}", rows, primary_key=key)

    tables = [
        upserts(
            "orders",
            "order",
            "customer_id BIGINT, product_id BIGINT, shop_id BIGINT, quantity BIGINT",
            **{f"{e}_id": random_below(e, keys[e]) for e in ("customer", "product", "shop")},
            quantity=f"1 + {random_below('quantity', 9)}",
        ),
        upserts("shipments", "order", "stage STRING", stage=one_of("stage", "packed", "sent")),
        upserts("customers", "customer", "email STRING", email=random_text("email", 16)),
        upserts("products", "product", "cents BIGINT", cents=random_below("cents", 100_000)),
        upserts("shops", "shop", "city STRING", city=f"'city-' || {random_below('city', 500)}"),
    ]
    query = """
        SELECT o.order_id, s.stage, c.email, o.quantity * p.cents AS cents, h.city
        FROM orders o
        JOIN shipments s ON s.order_id = o.order_id
        JOIN customers c ON c.customer_id = o.customer_id
        JOIN products p ON p.product_id = o.product_id
        JOIN shops h ON h.shop_id = o.shop_id"""
    return Workload(tables, query, flink_options=MINI_BATCH)


def _distinct_counts(scale: float) -> Workload:
    visits = Table(
        "visits",
        "page_id BIGINT, visitor_id BIGINT, country STRING",
        generate(
            scaled(4_000_000, scale),
            page_id=random_below("page", scaled(100_000, scale)),
            visitor_id=random_below("visitor", scaled(1_000_000, scale)),
            country=f"'country-' || {random_below('country', 20)}",
        ),
    )
    query = """
        SELECT page_id, COUNT(*) AS visits, COUNT(DISTINCT visitor_id) AS visitors,
               COUNT(DISTINCT country) AS countries
        FROM visits GROUP BY page_id"""
    return Workload([visits], query, flink_options=MINI_BATCH, is_aggregate=True)


def _long_keys(scale: float) -> Workload:
    """Keys of 150 characters, whose first 54 are all the same."""
    number = random_below("object", scaled(1_200_000, scale))
    prefix = "https://downloads.example.com/artifacts/releases/2025/"
    downloads = Table(
        "downloads",
        "url STRING, size_bytes BIGINT",
        generate(
            scaled(5_000_000, scale),
            url=f"'{prefix}' || repeat(md5(CAST({number} AS VARCHAR)), 3)",
            size_bytes=random_below("size", 10_000_000),
        ),
    )
    query = "SELECT url, COUNT(*) AS hits, SUM(size_bytes) AS total FROM downloads GROUP BY url"
    return Workload([downloads], query, is_aggregate=True)


def _wide_rows(scale: float) -> Workload:
    """The latest version of rows with 30 columns, among them a nested row and an array."""
    numbers = {f"measure{n}": random_below(f"measure{n}", 10 ** (1 + n % 6)) for n in range(18)}
    labels = {f"label{n}": f"'label-' || {random_below(f'label{n}', 1000)}" for n in range(9)}
    place = f"{{'x': {random_below('x', 10**6)}, 'y': {random_below('y', 10**6)}}}"
    tags = ", ".join(f"'tag-' || {random_below(f'tag{n}', 200)}" for n in range(4))
    columns = [
        "listing_id BIGINT",
        *(f"{name} BIGINT" for name in numbers),
        *(f"{name} STRING" for name in labels),
        "address ROW<street STRING, place ROW<x BIGINT, y BIGINT>>, tags ARRAY<STRING>",
    ]
    rows = generate(
        scaled(4_000_000, scale),
        listing_id=random_key("listing", scaled(1_000_000, scale)),
        address=f"{{'street': {random_text('street', 32)}, 'place': {place}}}",
        tags=f"[{tags}][:1 + {random_below('tags', 4)}]",
        **numbers,
        **labels,
    )
    listings = Table("listings", ", ".join(columns), rows, primary_key="listing_id")
    return Workload([listings], "SELECT * FROM listings")


def _large_join(scale: float) -> Workload:
    """The view is small, but it needs both sides' long random strings, so the join keeps them."""
    order_count = scaled(3_000_000, scale)
    orders = Table(
        "orders",
        "order_id BIGINT, customer_id BIGINT, address STRING",
        generate(
            order_count,
            order_id="seq",
            customer_id=random_below("customer", scaled(200_000, scale)),
            address=random_text("address", 128),
        ),
    )
    parcels = Table(
        "parcels",
        "order_id BIGINT, grams BIGINT, barcode STRING",
        generate(
            scaled(12_000_000, scale),
            order_id=random_below("order", order_count),
            grams=random_below("grams", 30_000),
            barcode=random_text("barcode", 192),
        ),
    )
    query = """
        SELECT o.customer_id, COUNT(*) AS parcels, MAX(p.grams) AS heaviest,
               MAX(o.address) AS last_address, MAX(p.barcode) AS last_barcode
        FROM orders o JOIN parcels p ON p.order_id = o.order_id
        GROUP BY o.customer_id"""
    return Workload(
        [orders, parcels],
        query,
        without_peers=("flink", "flink-batch"),
        modes=("lake", "tight"),
    )
