"""The queries and their inputs. Sizes are those at scale 1."""

from dataclasses import dataclass, field

from benchmarks.datasets import PARTITIONS, Table, tpch

MINI_BATCH = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1s",
    "table.exec.mini-batch.size": "20000",
}


@dataclass(frozen=True)
class Workload:
    """`query` is Thawline's view, and `key` the columns that identify one of its rows.

    A peer runs the same text, unless it needs its own spelling.
    """

    tables: list[Table]
    query: str
    key: list[str]
    duckdb_query: str | None = None
    flink_query: str | None = None
    flink_options: dict[str, str] = field(default_factory=dict)


def scaled(count: int, scale: float) -> int:
    return max(PARTITIONS, round(count * scale))


def group_by(rows: int, keys: int, *, skewed: bool = False) -> Workload:
    """With `skewed`, a random half of the rows has one key."""
    account = random_below("account", keys)
    if skewed:
        account = f"CASE WHEN {random_below('hot', 2)} = 0 THEN 42 ELSE {account} END"
    payments = Table(
        "payments",
        "account_id BIGINT, cents BIGINT",
        _generate(rows, account_id=account, cents=random_below("cents", 100_000)),
    )
    query = """
        SELECT account_id, COUNT(*) AS payments, SUM(cents) AS total, MAX(cents) AS largest
        FROM payments GROUP BY account_id"""
    # DuckDB's own sum is 128 bits wide, which Parquet would get as a double.
    narrow_sum = query.replace("SUM(cents)", "CAST(SUM(cents) AS BIGINT)")
    return Workload([payments], query, ["account_id"], duckdb_query=narrow_sum)


def scan(rows: int) -> Workload:
    """So few groups that reading is nearly all of the work. Each `payment_id` occurs once."""
    payments = Table(
        "payments",
        "payment_id BIGINT, shop_id BIGINT, cents BIGINT",
        _generate(
            rows,
            payment_id=f"{random_below('payment', 2**30)} * {rows} + seq",
            shop_id=random_below("shop", 1000),
            cents=random_below("cents", 100_000),
        ),
    )
    query = """
        SELECT shop_id, COUNT(*) AS payments, SUM(cents) AS total FROM payments GROUP BY shop_id"""
    narrow_sum = query.replace("SUM(cents)", "CAST(SUM(cents) AS BIGINT)")
    return Workload([payments], query, ["shop_id"], duckdb_query=narrow_sum)


def tpch_join(scale: float) -> Workload:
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
    return Workload(
        [Table(name, ddl, tpch(name, scale)) for name, ddl in columns.items()],
        query,
        ["c_custkey", "c_name"],
        # Neighbouring line items update one customer, which a mini-batch folds into one write.
        flink_options=MINI_BATCH,
    )


def latest_row(scale: float) -> Workload:
    # All versions of a key are in one partition, as Kafka's producers arrange.
    keys_per_partition = scaled(4_000_000 // PARTITIONS, scale)
    user = random_below("user", keys_per_partition)
    profiles = Table(
        "profiles",
        "user_id BIGINT, email STRING, points BIGINT",
        _generate(
            scaled(16_000_000, scale),
            user_id=f"{user} * {PARTITIONS} + seq % {PARTITIONS}",
            email=f"'user' || {random_below('email', 10**9)} || '@example.com'",
            points=random_below("points", 1_000_000),
        ),
        primary_key="user_id",
    )
    newest = """
        SELECT user_id, email, points FROM (
          SELECT *, ROW_NUMBER() OVER (PARTITION BY user_id ORDER BY {} DESC) AS age FROM profiles
        ) WHERE age = 1"""
    return Workload(
        [profiles],
        "SELECT user_id, email, points FROM profiles",
        ["user_id"],
        duckdb_query=newest.format("kafka_offset"),
        flink_query=newest.format("PROCTIME()"),
    )


def top_n(scale: float) -> Workload:
    games = Table(
        "games",
        "game_id BIGINT, player_id BIGINT, score BIGINT",
        _generate(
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
    return Workload([games], query, ["player_id", "place"], flink_options=cache)


def large_join(scale: float) -> Workload:
    """The view is small, but it needs both sides' long random strings, so the join keeps them."""
    order_count = scaled(3_000_000, scale)
    orders = Table(
        "orders",
        "order_id BIGINT, customer_id BIGINT, address STRING",
        _generate(
            order_count,
            order_id="seq",
            customer_id=random_below("customer", scaled(200_000, scale)),
            address=random_text("address", 128),
        ),
    )
    parcels = Table(
        "parcels",
        "order_id BIGINT, grams BIGINT, barcode STRING",
        _generate(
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
    return Workload([orders, parcels], query, ["customer_id"])


def _generate(rows: int, **columns: str) -> str:
    expressions = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    return f"SELECT seq, {expressions} FROM range({rows}) AS numbers(seq)"


def random_below(salt: str, bound: int) -> str:
    """A number below `bound` that depends on nothing but the row and the salt."""
    return f"CAST({_hash(salt)} % {bound} AS BIGINT)"


def random_text(salt: str, length: int) -> str:
    words = (f"lpad(hex({_hash(f'{salt}{i}')}), 16, '0')" for i in range(length // 16))
    return f"concat({', '.join(words)})"


def _hash(salt: str) -> str:
    # DuckDB's hash of several arguments only XORs them, which would correlate the columns.
    return f"hash(xor(hash(seq), hash('{salt}')))"
