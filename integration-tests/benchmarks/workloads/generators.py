"""DuckDB expressions for columns that depend on nothing but the row's number, `seq`, and a salt."""

from benchmarks.datasets import PARTITIONS


def scaled(count: int, scale: float) -> int:
    return max(PARTITIONS, round(count * scale))


def generate(rows: int, **columns: str) -> str:
    expressions = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    return f"SELECT seq, {expressions} FROM range({rows}) AS numbers(seq)"


def random_below(salt: str, bound: int) -> str:
    return f"CAST({_hash(salt)} % {bound} AS BIGINT)"


def random_key(salt: str, keys: int) -> str:
    """All versions of a key are in one partition, as Kafka's producers arrange."""
    return f"({random_below(salt, keys // PARTITIONS)} * {PARTITIONS} + seq % {PARTITIONS})"


def random_text(salt: str, length: int) -> str:
    words = (f"lpad(hex({_hash(f'{salt}{i}')}), 16, '0')" for i in range(length // 16))
    return f"concat({', '.join(words)})"


def one_of(salt: str, *choices: str) -> str:
    return f"{list(choices)}[1 + {random_below(salt, len(choices))}]"


def uuid_of(salt: str, number: str) -> str:
    return f"CAST(CAST(md5('{salt}' || ({number})) AS UUID) AS VARCHAR)"


def _hash(salt: str) -> str:
    # DuckDB's hash of several arguments only XORs them, which would correlate the columns.
    return f"hash(xor(hash(seq), hash('{salt}')))"
