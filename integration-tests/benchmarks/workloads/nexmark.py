"""Nexmark's queries under their usual numbers, and HOP with few and with many overlapping windows.

README.md says which queries are left out or changed.
"""

from benchmarks.workloads import nexmark_data
from benchmarks.workloads.generators import scaled
from benchmarks.workloads.model import MINI_BATCH, Workload, read_by

EVENTS = 2_000_000
# They speed up the aggregates. Without them Flink 2.3 does not retract q9's replaced rows.
_MINI_BATCHED = ("q4", "q9", "q15", "q16", "q17")
# Misjudging q4's input, the batch planner would compare every bid with every auction.
_NO_NESTED_LOOPS = {"table.exec.disabled-operators": "NestedLoopJoin"}
_AGGREGATE_KEYS = {"q15": "1", "q16": "1, 2", "q17": "1, 2"}

_BID = "auction, bidder, price, channel, url, date_time, extra"
_EUROS = "0.908 * price"
_DAY = "DATE_FORMAT(date_time, 'yyyy-MM-dd') AS bid_day"
_BANDS = {
    "low": "price < 10000",
    "middle": "price >= 10000 AND price < 1000000",
    "high": "price >= 1000000",
}
_WHILE_OPEN = "a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires"


def _tumbling(table: str) -> str:
    return f"TABLE(TUMBLE(TABLE {table}, DESCRIPTOR(date_time), INTERVAL '10' SECOND))"


def _hopping(size: str) -> str:
    return f"TABLE(HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL {size}))"


def _by_band(name: str, aggregate: str) -> str:
    """The aggregate over all bids, and over each band of prices."""
    banded = (f"{aggregate} FILTER (WHERE {test}) AS {b}_{name}" for b, test in _BANDS.items())
    return ", ".join([f"{aggregate} AS {name}", *banded])


_STATISTICS = ", ".join(
    [
        _by_band("bids", "COUNT(*)"),
        _by_band("bidders", "COUNT(DISTINCT bidder)"),
        _by_band("auctions", "COUNT(DISTINCT auction)"),
    ]
)
_BIDS_PER_HOP = f"""
    SELECT auction, COUNT(*) AS bids, window_start AS opened, window_end AS closed
    FROM {_hopping("'10' SECOND")} GROUP BY auction, window_start, window_end"""

STATELESS = {
    "q0": "SELECT auction, bidder, price, date_time, extra FROM bid",
    "q1": f"""
        SELECT auction, bidder, CAST({_EUROS} AS DECIMAL(18, 3)) AS euros, date_time, extra
        FROM bid""",
    "q2": "SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0",
    "q14": f"""
        SELECT auction, bidder, CAST({_EUROS} AS DECIMAL(18, 3)) AS euros,
          CASE WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'day'
            WHEN HOUR(date_time) <= 6 OR HOUR(date_time) >= 20 THEN 'night'
            ELSE 'other' END AS period_of_day,
          date_time, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'C', '')) AS letters
        FROM bid WHERE {_EUROS} > 1000000 AND {_EUROS} < 50000000""",
    "q21": """
        SELECT * FROM (
          SELECT auction, bidder, price, channel,
            CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
              WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
              ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
          FROM bid
        ) WHERE channel_id IS NOT NULL""",
    "q22": """
        SELECT auction, bidder, price, channel, SPLIT_INDEX(url, '/', 3) AS folder1,
          SPLIT_INDEX(url, '/', 4) AS folder2, SPLIT_INDEX(url, '/', 5) AS folder3
        FROM bid""",
}

STATEFUL = {
    "q3": """
        SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')""",
    "q4": f"""
        SELECT category, AVG(winning) AS mean_price FROM (
          SELECT a.category, MAX(b.price) AS winning
          FROM auction a JOIN bid b ON {_WHILE_OPEN} GROUP BY a.id, a.category
        ) GROUP BY category""",
    "q5": f"""
        SELECT each_one.auction, each_one.bids FROM ({_BIDS_PER_HOP}) each_one JOIN (
          SELECT MAX(bids) AS most, opened, closed FROM ({_BIDS_PER_HOP}) GROUP BY opened, closed
        ) best ON each_one.opened = best.opened AND each_one.closed = best.closed
          AND each_one.bids >= best.most""",
    "q7": f"""
        SELECT b.auction, b.price, b.bidder, b.date_time, b.extra FROM bid b JOIN (
          SELECT MAX(price) AS highest, window_end AS closed
          FROM {_tumbling("bid")} GROUP BY window_start, window_end
        ) w ON b.price = w.highest
        WHERE b.date_time BETWEEN w.closed - INTERVAL '10' SECOND AND w.closed""",
    "q8": f"""
        SELECT p.id, p.name, p.opened FROM (
          SELECT id, name, window_start AS opened, window_end AS closed
          FROM {_tumbling("person")} GROUP BY id, name, window_start, window_end
        ) p JOIN (
          SELECT seller, window_start AS opened, window_end AS closed
          FROM {_tumbling("auction")} GROUP BY seller, window_start, window_end
        ) a ON p.id = a.seller AND p.opened = a.opened AND p.closed = a.closed""",
    "q9": f"""
        SELECT id, item, description, initial_bid, reserve, date_time, expires, seller, category,
          extra, bidder, price, bid_time, bid_extra FROM (
          SELECT a.*, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
            ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time) AS place
          FROM auction a JOIN bid b ON {_WHILE_OPEN}
        ) WHERE place <= 1""",
    "q11": """
        SELECT bidder, COUNT(*) AS bids, SESSION_START(date_time, INTERVAL '10' SECOND) AS opened,
          SESSION_END(date_time, INTERVAL '10' SECOND) AS closed
        FROM bid GROUP BY bidder, SESSION(date_time, INTERVAL '10' SECOND)""",
    "q15": f"SELECT bid_day, {_STATISTICS} FROM (SELECT *, {_DAY} FROM bid) GROUP BY bid_day",
    "q16": f"""
        SELECT channel, bid_day, MAX(DATE_FORMAT(date_time, 'HH:mm')) AS last_minute, {_STATISTICS}
        FROM (SELECT *, {_DAY} FROM bid) GROUP BY channel, bid_day""",
    "q17": f"""
        SELECT auction, bid_day, {_by_band("bids", "COUNT(*)")}, MIN(price) AS lowest,
          MAX(price) AS highest, AVG(price) AS mean_price, SUM(price) AS total
        FROM (SELECT *, {_DAY} FROM bid) GROUP BY auction, bid_day""",
    "q18": f"""
        SELECT {_BID} FROM (
          SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) AS age
          FROM bid
        ) WHERE age <= 1""",
    "q19": f"""
        SELECT {_BID}, place FROM (
          SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS place
          FROM bid
        ) WHERE place <= 10""",
    "q20": """
        SELECT b.auction, b.bidder, b.price, b.channel, b.url,
          CAST(b.date_time AS TIMESTAMP(3)) AS bid_time, b.extra AS bid_extra, a.item,
          a.description, a.initial_bid, a.reserve, CAST(a.date_time AS TIMESTAMP(3)) AS opened,
          a.expires, a.seller, a.category, a.extra
        FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10""",
    "q23": """
        SELECT b.bidder, b.price, b.channel, b.url, b.extra AS bid_extra, p.name, p.email, p.card,
          p.city, p.state, p.extra AS person_extra, a.item, a.description, a.initial_bid,
          a.reserve, a.date_time, a.expires, a.category, a.extra
        FROM bid b JOIN person p ON p.id = b.bidder JOIN auction a ON a.seller = b.bidder""",
}

OVERLAPS = {
    name: f"""
        SELECT window_end, MOD(auction, 10) AS shard, COUNT(*) AS bids, SUM(price) AS total,
          MAX(price) AS highest
        FROM {_hopping(size)} GROUP BY window_start, window_end, MOD(auction, 10)"""
    for name, size in {"hop-5": "'10' SECOND", "hop-500": "'1000' SECOND(4)"}.items()
}

QUERIES = dict(sorted((STATELESS | STATEFUL).items(), key=lambda q: int(q[0][1:]))) | OVERLAPS

_DUCKDB = {
    # Flink's mean of integers is an integer.
    "q4": QUERIES["q4"].replace("AVG(winning)", "SUM(winning) // COUNT(*)"),
    "q17": QUERIES["q17"].replace("AVG(price)", "SUM(price) // COUNT(*)"),
    "q11": """
        SELECT bidder, COUNT(*), MIN(date_time), MAX(date_time) + INTERVAL 10 SECOND FROM (
          SELECT *, COUNT(*) FILTER (pause > INTERVAL 10 SECOND) OVER in_order AS visit FROM (
            SELECT bidder, date_time, date_time - LAG(date_time) OVER (
              PARTITION BY bidder ORDER BY date_time) AS pause FROM bid
          ) WINDOW in_order AS (PARTITION BY bidder ORDER BY date_time)
        ) GROUP BY bidder, visit""",
    # Slices are totalled first, or each bid would be copied into 500 windows.
    **{
        f"hop-{windows}": f"""
            SELECT slice + INTERVAL 2 SECOND * (n + 1), shard, SUM(bids), SUM(total), MAX(highest)
            FROM (
              SELECT time_bucket(INTERVAL 2 SECOND, date_time) AS slice, auction % 10 AS shard,
                COUNT(*) AS bids, SUM(price) AS total, MAX(price) AS highest
              FROM bid GROUP BY ALL
            ), range({windows}) AS hops(n) GROUP BY ALL"""
        for windows in (5, 500)
    },
}


def workloads(scale: float) -> dict[str, Workload]:
    tables = [nexmark_data.table(name, scaled(EVENTS, scale)) for name in nexmark_data.SHARES]
    return {
        name: Workload(
            read_by(query, tables),
            query,
            _AGGREGATE_KEYS.get(name, "1"),
            duckdb_query=_DUCKDB.get(name),
            flink_options=_NO_NESTED_LOOPS | (MINI_BATCH if name in _MINI_BATCHED else {}),
            without_peers=("flink-batch",) if name == "q11" else (),
            has_goals=name in STATEFUL,
            is_aggregate=name in _AGGREGATE_KEYS,
        )
        for name, query in QUERIES.items()
    }
