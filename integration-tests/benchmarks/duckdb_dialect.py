"""Translates what the workloads use of Flink SQL, and no more, for DuckDB."""

import re

_WINDOW = re.compile(
    r"TABLE\((?:TUMBLE|HOP)\(TABLE (\w+), DESCRIPTOR\((\w+)\),"
    r" INTERVAL '(\d+)' SECOND(?:, INTERVAL '(\d+)' SECOND)?\)\)"
)
_FUNCTIONS = {
    r"DATE_FORMAT\((\w+), 'yyyy-MM-dd'\)": r"strftime(\1, '%Y-%m-%d')",
    r"DATE_FORMAT\((\w+), 'HH:mm'\)": r"strftime(\1, '%H:%M')",
    r"SPLIT_INDEX\((\w+), ('.'), (\d+)\)": r"split_part(\1, \2, \3 + 1)",
    r"REGEXP_EXTRACT\(\w+, '[^']*', \d+\)": r"NULLIF(\g<0>, '')",
}


def translate(query: str) -> str:
    for pattern, replacement in _FUNCTIONS.items():
        query = re.sub(pattern, replacement, query)
    return _WINDOW.sub(_windowed, query)


def _windowed(call: re.Match[str]) -> str:
    table, column, slide, size = call.groups()
    size = size or slide
    start = f"time_bucket(INTERVAL {slide} SECOND, {column}) - INTERVAL {slide} SECOND * hop"
    return f"""(
        SELECT *, {start} AS window_start, window_start + INTERVAL {size} SECOND AS window_end
        FROM {table}, range({int(size) // int(slide)}) AS hops(hop))"""
