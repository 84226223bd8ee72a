"""Views derived from the 22 queries of TPC-H, a benchmark of the TPC, with its validation values.

They have no ORDER BY or LIMIT, and spell their joins out, since a streaming planner keeps the order
that is written. Quotients are cast to six places, so that every system gives the same digits.
"""

from functools import partial

from benchmarks import datasets
from benchmarks.datasets import Table
from benchmarks.workloads.model import MINI_BATCH, Workload, read_by

SCALE_FACTOR = 0.5
_MONEY = "DECIMAL(15, 2)"
_COLUMNS = {
    "region": "r_regionkey BIGINT, r_name STRING, r_comment STRING",
    "nation": "n_nationkey BIGINT, n_name STRING, n_regionkey BIGINT, n_comment STRING",
    "supplier": "s_suppkey BIGINT, s_name STRING, s_address STRING, s_nationkey BIGINT,"
    f" s_phone STRING, s_acctbal {_MONEY}, s_comment STRING",
    "customer": "c_custkey BIGINT, c_name STRING, c_address STRING, c_nationkey BIGINT,"
    f" c_phone STRING, c_acctbal {_MONEY}, c_mktsegment STRING, c_comment STRING",
    "part": "p_partkey BIGINT, p_name STRING, p_mfgr STRING, p_brand STRING, p_type STRING,"
    f" p_size INT, p_container STRING, p_retailprice {_MONEY}, p_comment STRING",
    "partsupp": f"ps_partkey BIGINT, ps_suppkey BIGINT, ps_availqty INT, ps_supplycost {_MONEY},"
    " ps_comment STRING",
    "orders": f"o_orderkey BIGINT, o_custkey BIGINT, o_orderstatus STRING, o_totalprice {_MONEY},"
    " o_orderdate DATE, o_orderpriority STRING, o_clerk STRING, o_shippriority INT,"
    " o_comment STRING",
    "lineitem": "l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT,"
    f" l_quantity {_MONEY}, l_extendedprice {_MONEY}, l_discount {_MONEY}, l_tax {_MONEY},"
    " l_returnflag STRING, l_linestatus STRING, l_shipdate DATE, l_commitdate DATE,"
    " l_receiptdate DATE, l_shipinstruct STRING, l_shipmode STRING, l_comment STRING",
}
_KEYS = {"q1": "1, 2", "q2": "1, 2", "q7": "1, 2, 3", "q9": "1, 2", "q16": "1, 2, 3"}
_NET = "l_extendedprice * (1 - l_discount)"
# A stream's aggregate of no rows has no row, and a batch's has one. Small sizes can get there.
_UNLESS_EMPTY = "HAVING COUNT(*) > 0"


def table(name: str, columns: str, scale_factor: float) -> Table:
    return Table(name, columns, partial(datasets.tpch, name, scale_factor))


def workloads(scale: float) -> dict[str, Workload]:
    factor = SCALE_FACTOR * scale
    tables = [table(name, columns, factor) for name, columns in _COLUMNS.items()]
    return {
        name: Workload(
            read_by(query, tables),
            query,
            _KEYS.get(name, "1"),
            flink_options=MINI_BATCH,
            is_aggregate=name in ("q1", "q6"),
        )
        for name, query in _queries(factor).items()
    }


def _within(column: str, first: str, after: str) -> str:
    return f"{column} >= DATE '{first}' AND {column} < DATE '{after}'"


def _rounded(quotient: str) -> str:
    return f"CAST({quotient} AS DECIMAL(18, 6))"


def _suppliers_in(region: str) -> str:
    return f"""region JOIN nation ON n_regionkey = r_regionkey AND r_name = '{region}'
        JOIN supplier ON s_nationkey = n_nationkey"""


def _suppliers_of(nation: str) -> str:
    return f"nation JOIN supplier ON s_nationkey = n_nationkey AND n_name = '{nation}'"


def _discounted(brand: int, size: str, kinds: str, least: int, largest: int) -> str:
    containers = ", ".join(f"'{size} {kind}'" for kind in kinds.split())
    return f"""(p_brand = 'Brand#{brand}' AND p_container IN ({containers})
        AND l_quantity BETWEEN {least} AND {least + 10} AND p_size BETWEEN 1 AND {largest})"""


def _queries(scale_factor: float) -> dict[str, str]:
    european_stock = f"{_suppliers_in('EUROPE')} JOIN partsupp ON ps_suppkey = s_suppkey"
    german_stock = f"{_suppliers_of('GERMANY')} JOIN partsupp ON ps_suppkey = s_suppkey"
    is_urgent = "o_orderpriority IN ('1-URGENT', '2-HIGH')"
    country = "SUBSTRING(c_phone FROM 1 FOR 2)"
    is_chosen_country = f"{country} IN ('13', '31', '23', '29', '30', '18', '17')"
    brazilian = "SUM(CASE WHEN supplier_nation = 'BRAZIL' THEN volume ELSE 0 END)"
    promoted = f"SUM(CASE WHEN p_type LIKE 'PROMO%' THEN {_NET} ELSE 0 END)"
    return {
        "q1": f"""
            SELECT l_returnflag, l_linestatus, SUM(l_quantity) AS quantity,
              SUM(l_extendedprice) AS gross, SUM({_NET}) AS net,
              SUM({_NET} * (1 + l_tax)) AS charged, {_rounded("AVG(l_quantity)")} AS mean_quantity,
              {_rounded("AVG(l_extendedprice)")} AS mean_price,
              {_rounded("AVG(l_discount)")} AS mean_discount, COUNT(*) AS items
            FROM lineitem WHERE l_shipdate <= DATE '1998-09-02'
            GROUP BY l_returnflag, l_linestatus""",
        "q2": f"""
            SELECT p_partkey, s_name, s_acctbal, n_name, p_mfgr, s_address, s_phone, s_comment
            FROM {european_stock} JOIN part ON p_partkey = ps_partkey
            WHERE p_size = 15 AND p_type LIKE '%BRASS' AND ps_supplycost = (
              SELECT MIN(ps_supplycost) FROM {european_stock} WHERE ps_partkey = p_partkey)""",
        "q3": f"""
            SELECT l_orderkey, SUM({_NET}) AS revenue, o_orderdate, o_shippriority
            FROM customer JOIN orders ON o_custkey = c_custkey
            JOIN lineitem ON l_orderkey = o_orderkey
            WHERE c_mktsegment = 'BUILDING' AND o_orderdate < DATE '1995-03-15'
              AND l_shipdate > DATE '1995-03-15'
            GROUP BY l_orderkey, o_orderdate, o_shippriority""",
        "q4": f"""
            SELECT o_orderpriority, COUNT(*) AS late_orders FROM orders
            WHERE {_within("o_orderdate", "1993-07-01", "1993-10-01")} AND EXISTS (
              SELECT * FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate < l_receiptdate)
            GROUP BY o_orderpriority""",
        "q5": f"""
            SELECT n_name, SUM({_NET}) AS revenue
            FROM region JOIN nation ON n_regionkey = r_regionkey
            JOIN customer ON c_nationkey = n_nationkey JOIN orders ON o_custkey = c_custkey
            JOIN lineitem ON l_orderkey = o_orderkey
            JOIN supplier ON s_suppkey = l_suppkey AND s_nationkey = c_nationkey
            WHERE r_name = 'ASIA' AND {_within("o_orderdate", "1994-01-01", "1995-01-01")}
            GROUP BY n_name""",
        "q6": f"""
            SELECT SUM(l_extendedprice * l_discount) AS revenue FROM lineitem
            WHERE {_within("l_shipdate", "1994-01-01", "1995-01-01")}
              AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
        "q7": f"""
            SELECT seller, buyer, ship_year, SUM(volume) AS revenue FROM (
              SELECT n1.n_name AS seller, n2.n_name AS buyer,
                EXTRACT(YEAR FROM l_shipdate) AS ship_year, {_NET} AS volume
              FROM nation n1 JOIN supplier ON s_nationkey = n1.n_nationkey
              JOIN lineitem ON l_suppkey = s_suppkey JOIN orders ON o_orderkey = l_orderkey
              JOIN customer ON c_custkey = o_custkey JOIN nation n2 ON n2.n_nationkey = c_nationkey
              WHERE (n1.n_name = 'FRANCE' AND n2.n_name = 'GERMANY'
                  OR n1.n_name = 'GERMANY' AND n2.n_name = 'FRANCE')
                AND {_within("l_shipdate", "1995-01-01", "1997-01-01")}
            ) GROUP BY seller, buyer, ship_year""",
        "q8": f"""
            SELECT order_year, {_rounded(f"{brazilian} / SUM(volume)")} AS market_share FROM (
              SELECT EXTRACT(YEAR FROM o_orderdate) AS order_year, {_NET} AS volume,
                n2.n_name AS supplier_nation
              FROM part JOIN lineitem ON l_partkey = p_partkey
              JOIN orders ON o_orderkey = l_orderkey JOIN customer ON c_custkey = o_custkey
              JOIN nation n1 ON n1.n_nationkey = c_nationkey
              JOIN region ON r_regionkey = n1.n_regionkey JOIN supplier ON s_suppkey = l_suppkey
              JOIN nation n2 ON n2.n_nationkey = s_nationkey
              WHERE r_name = 'AMERICA' AND p_type = 'ECONOMY ANODIZED STEEL'
                AND {_within("o_orderdate", "1995-01-01", "1997-01-01")}
            ) GROUP BY order_year""",
        "q9": f"""
            SELECT n_name, order_year, SUM(amount) AS profit FROM (
              SELECT n_name, EXTRACT(YEAR FROM o_orderdate) AS order_year,
                {_NET} - ps_supplycost * l_quantity AS amount
              FROM part JOIN partsupp ON ps_partkey = p_partkey
              JOIN supplier ON s_suppkey = ps_suppkey JOIN nation ON n_nationkey = s_nationkey
              JOIN lineitem ON l_partkey = ps_partkey AND l_suppkey = ps_suppkey
              JOIN orders ON o_orderkey = l_orderkey
              WHERE p_name LIKE '%green%'
            ) GROUP BY n_name, order_year""",
        "q10": f"""
            SELECT c_custkey, c_name, SUM({_NET}) AS revenue, c_acctbal, n_name, c_address,
              c_phone, c_comment
            FROM orders JOIN customer ON c_custkey = o_custkey
            JOIN nation ON n_nationkey = c_nationkey JOIN lineitem ON l_orderkey = o_orderkey
            WHERE {_within("o_orderdate", "1993-10-01", "1994-01-01")} AND l_returnflag = 'R'
            GROUP BY c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment""",
        "q11": f"""
            SELECT ps_partkey, SUM(ps_supplycost * ps_availqty) AS worth FROM {german_stock}
            GROUP BY ps_partkey HAVING SUM(ps_supplycost * ps_availqty) > (
              SELECT SUM(ps_supplycost * ps_availqty) * {0.0001 / scale_factor:.8f}
              FROM {german_stock})""",
        "q12": f"""
            SELECT l_shipmode, SUM(CASE WHEN {is_urgent} THEN 1 ELSE 0 END) AS urgent_items,
              SUM(CASE WHEN {is_urgent} THEN 0 ELSE 1 END) AS other_items
            FROM orders JOIN lineitem ON l_orderkey = o_orderkey
            WHERE l_shipmode IN ('MAIL', 'SHIP') AND l_commitdate < l_receiptdate
              AND l_shipdate < l_commitdate
              AND {_within("l_receiptdate", "1994-01-01", "1995-01-01")}
            GROUP BY l_shipmode""",
        "q13": """
            SELECT order_count, COUNT(*) AS customers FROM (
              SELECT c_custkey, COUNT(o_orderkey) AS order_count FROM customer
              LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%special%requests%'
              GROUP BY c_custkey
            ) GROUP BY order_count""",
        "q14": f"""
            SELECT {_rounded(f"100.00 * {promoted} / SUM({_NET})")} AS promoted_percent
            FROM lineitem JOIN part ON p_partkey = l_partkey
            WHERE {_within("l_shipdate", "1995-09-01", "1995-10-01")}""",
        "q15": f"""
            WITH sales AS (
              SELECT l_suppkey, SUM({_NET}) AS revenue FROM lineitem
              WHERE {_within("l_shipdate", "1996-01-01", "1996-04-01")} GROUP BY l_suppkey)
            SELECT s_suppkey, s_name, s_address, s_phone, revenue
            FROM supplier JOIN sales ON l_suppkey = s_suppkey
            WHERE revenue = (SELECT MAX(revenue) FROM sales)""",
        "q16": """
            SELECT p_brand, p_type, p_size, COUNT(DISTINCT ps_suppkey) AS suppliers
            FROM partsupp JOIN part ON p_partkey = ps_partkey
            WHERE p_brand <> 'Brand#45' AND p_type NOT LIKE 'MEDIUM POLISHED%'
              AND p_size IN (49, 14, 23, 45, 19, 3, 36, 9) AND ps_suppkey NOT IN (
                SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%')
            GROUP BY p_brand, p_type, p_size""",
        "q17": f"""
            SELECT {_rounded("SUM(l_extendedprice) / 7.0")} AS yearly
            FROM lineitem JOIN part ON p_partkey = l_partkey
            WHERE p_brand = 'Brand#23' AND p_container = 'MED BOX' AND l_quantity < (
              SELECT 0.2 * AVG(l_quantity) FROM lineitem WHERE l_partkey = p_partkey)
            {_UNLESS_EMPTY}""",
        "q18": """
            SELECT o_orderkey, c_name, c_custkey, o_orderdate, o_totalprice,
              SUM(l_quantity) AS quantity
            FROM customer JOIN orders ON o_custkey = c_custkey
            JOIN lineitem ON l_orderkey = o_orderkey
            WHERE o_orderkey IN (
              SELECT l_orderkey FROM lineitem GROUP BY l_orderkey HAVING SUM(l_quantity) > 300)
            GROUP BY o_orderkey, c_name, c_custkey, o_orderdate, o_totalprice""",
        "q19": f"""
            SELECT SUM({_NET}) AS revenue FROM lineitem JOIN part ON p_partkey = l_partkey
            WHERE l_shipmode IN ('AIR', 'AIR REG') AND l_shipinstruct = 'DELIVER IN PERSON'
              AND ({_discounted(12, "SM", "CASE BOX PACK PKG", 1, 5)}
                OR {_discounted(23, "MED", "BAG BOX PKG PACK", 10, 10)}
                OR {_discounted(34, "LG", "CASE BOX PACK PKG", 20, 15)})
            {_UNLESS_EMPTY}""",
        "q20": f"""
            SELECT s_name, s_address FROM {_suppliers_of("CANADA")} WHERE s_suppkey IN (
              SELECT ps_suppkey FROM partsupp
              WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'forest%')
                AND ps_availqty > (
                  SELECT 0.5 * SUM(l_quantity) FROM lineitem
                  WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey
                    AND {_within("l_shipdate", "1994-01-01", "1995-01-01")}))""",
        "q21": f"""
            SELECT s_name, COUNT(*) AS waits FROM {_suppliers_of("SAUDI ARABIA")}
            JOIN lineitem l1 ON l1.l_suppkey = s_suppkey JOIN orders ON o_orderkey = l1.l_orderkey
            WHERE o_orderstatus = 'F' AND l1.l_receiptdate > l1.l_commitdate
              AND EXISTS (SELECT * FROM lineitem l2
                WHERE l2.l_orderkey = l1.l_orderkey AND l2.l_suppkey <> l1.l_suppkey)
              AND NOT EXISTS (SELECT * FROM lineitem l3
                WHERE l3.l_orderkey = l1.l_orderkey AND l3.l_suppkey <> l1.l_suppkey
                  AND l3.l_receiptdate > l3.l_commitdate)
            GROUP BY s_name""",
        "q22": f"""
            SELECT country, COUNT(*) AS customers, SUM(c_acctbal) AS balance FROM (
              SELECT {country} AS country, c_acctbal FROM customer
              WHERE {is_chosen_country} AND c_acctbal > (
                  SELECT AVG(c_acctbal) FROM customer WHERE c_acctbal > 0 AND {is_chosen_country})
                AND NOT EXISTS (SELECT * FROM orders WHERE o_custkey = c_custkey)
            ) GROUP BY country""",
    }
