"""Nexmark's people, auctions and bids, computed from each row's number.

Of every 50 events one is a person, three are auctions and 46 are bids. There is an event every
millisecond, so no two tie and every query has one right answer.
"""

from benchmarks.datasets import END, PARTITIONS, EventTime, Table
from benchmarks.workloads.generators import one_of, random_below, random_text

ROUND = 50
SHARES = {"person": 1, "auction": 3, "bid": 46}
START = "TIMESTAMP '2025-03-01 00:00:00'"
# The first of each batch of this many people or auctions is a hot one.
BATCH = 100
ACTIVE_PEOPLE = 1000
OPEN_AUCTIONS = 100

_COLUMNS = {
    "person": "id BIGINT, name STRING, email STRING, card STRING, city STRING, state STRING",
    "auction": "id BIGINT, item STRING, description STRING, initial_bid BIGINT, reserve BIGINT,"
    " expires TIMESTAMP(3), seller BIGINT, category BIGINT",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING",
}
# Brings a record to about the 200, 500 and 100 bytes that Nexmark prescribes.
_PADDING = {"person": 112, "auction": 368, "bid": 16}


def table(name: str, events: int) -> Table:
    share = SHARES[name]
    rows = max(1, events // ROUND) * share + PARTITIONS
    before = sum(list(SHARES.values())[: list(SHARES).index(name)])
    moment = f"{START} + to_milliseconds(round * {ROUND} + {before} + seq % {share})"
    fields = _fields(name, moment) | {
        "date_time": f"CASE WHEN seq < {rows - PARTITIONS} THEN {moment} ELSE {END} END",
        "extra": random_text("extra", _PADDING[name]),
    }
    selected = ", ".join(f"{expression} AS {column}" for column, expression in fields.items())
    return Table(
        name,
        f"{_COLUMNS[name]}, date_time TIMESTAMP(3), extra STRING",
        f"SELECT seq, {selected}"
        f" FROM (SELECT seq, seq // {share} AS round FROM range({rows}) AS numbers(seq))",
        event_time=EventTime("date_time", delay_seconds=4),
    )


def _fields(name: str, moment: str) -> dict[str, str]:
    if name == "person":
        first = one_of("first", "Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana")
        last = one_of("last", "Abbot", "Bauer", "Costa", "Dietz", "Evans", "Fujii", "Gomez")
        return {
            "id": "seq",
            "name": f"{first} || ' ' || {last}",
            "email": f"{random_text('email', 16)} || '@example.com'",
            "card": random_text("card", 16),
            "city": one_of("city", "Bend", "Boise", "Cheyenne", "Fresno", "Seattle", "Tucson"),
            "state": one_of("state", "AZ", "CA", "ID", "OR", "WA", "WY"),
        }
    if name == "auction":
        # On average it lasts as long as it takes to open OPEN_AUCTIONS more.
        longest = 2 * OPEN_AUCTIONS * ROUND // SHARES["auction"]
        return {
            "id": "seq",
            "item": random_text("item", 16),
            "description": random_text("description", 64),
            "initial_bid": _price("initial"),
            "reserve": f"{_price('initial')} + {_price('reserve')}",
            "expires": f"{moment} + to_milliseconds(1 + {random_below('length', longest)})",
            "seller": _recent("seller", "round", ACTIVE_PEOPLE, cold_one_in=4),
            "category": f"10 + {random_below('category', 5)}",
        }
    number = random_below("channel", 10_000)
    is_hot = f"{random_below('hot channel', 2)} = 0"
    hot = one_of("channel name", "Apple", "Baidu", "Facebook", "Google")
    folders = " || '/' || ".join(f"hex({random_below(f'folder{n}', 2**16)})" for n in range(3))
    return {
        "auction": _recent("auction", "(round * 3 + 2)", OPEN_AUCTIONS, cold_one_in=2),
        # The hot bidder is the person after the hot seller.
        "bidder": _recent("bidder", "round", ACTIVE_PEOPLE, cold_one_in=4, hot=1),
        "price": _price("price"),
        "channel": f"CASE WHEN {is_hot} THEN {hot} ELSE 'channel-' || {number} END",
        "url": f"'https://example.com/' || {folders} || '/item?query=1'"
        f" || CASE WHEN {is_hot} OR {number} % 10 = 0 THEN '' ELSE '&channel_id=' || {number} END",
    }


def _recent(salt: str, newest: str, among: int, *, cold_one_in: int, hot: int = 0) -> str:
    """The current batch's hot id, or else a recent one, which may lie up to ten in the future."""
    cold = f"{newest} + 10 - {random_below(salt, 2**31)} % least({among} + 10, {newest} + 11)"
    is_cold = f"{random_below(f'cold {salt}', cold_one_in)} = 0"
    return f"CASE WHEN {is_cold} THEN {cold} ELSE {newest} // {BATCH} * {BATCH} + {hot} END"


def _price(salt: str) -> str:
    """From a dollar to a million, in cents, evenly on a logarithmic scale."""
    return f"CAST(100 * pow(10, {random_below(salt, 6_000_000)} / 1e6) AS BIGINT)"
