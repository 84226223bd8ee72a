"""Writing Flink SQL, and reading just enough of it to know a table's columns and types."""

import re
from dataclasses import dataclass

_TOKEN = re.compile(r"`[^`]*`|'(?:[^']|'')*'|\w+|<[>=]|>=|\S")
_SYNONYMS = {"INTEGER": "INT", "NUMERIC": "DECIMAL", "DEC": "DECIMAL"}


@dataclass(frozen=True)
class SqlType:
    """`children` are a ROW's fields, or the unnamed arguments of ARRAY, MAP and MULTISET."""

    name: str
    sizes: tuple[int, ...] = ()
    children: tuple["Column", ...] = ()


@dataclass(frozen=True)
class Column:
    name: str
    type: SqlType


def with_clause(options: dict[str, str]) -> str:
    lines = (f"  {_quoted(key)} = {_quoted(value)}" for key, value in options.items())
    return "WITH (\n" + ",\n".join(lines) + "\n)"


def parse_type(text: str) -> SqlType:
    return _type(_TOKEN.findall(text))


def physical_columns(declarations: str) -> list[Column]:
    """The columns that a record's payload holds: no computed or metadata ones, no constraints."""
    columns = []
    for tokens in _split(_TOKEN.findall(declarations)):
        words = [token.upper() for token in tokens]
        is_constraint = words[0] in ("WATERMARK", "PRIMARY", "CONSTRAINT")
        if not (is_constraint or words[1] == "AS" or "METADATA" in words[2:]):
            columns.append(_column(tokens))
    return columns


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _column(tokens: list[str]) -> Column:
    return Column(tokens[0].strip("`"), _type(tokens[1:]))


def _type(tokens: list[str]) -> SqlType:
    name = _SYNONYMS.get(tokens[0].upper(), tokens[0].upper())
    arguments = _split(tokens[2:]) if tokens[1:2] in (["("], ["<"]) else []
    if name == "ROW":
        return SqlType(name, children=tuple(map(_column, arguments)))
    if name in ("ARRAY", "MAP", "MULTISET"):
        return SqlType(name, children=tuple(Column("", _type(a)) for a in arguments))
    if name == "TIMESTAMP" and "LOCAL" in map(str.upper, tokens):
        name = "TIMESTAMP_LTZ"
    return SqlType(name, sizes=tuple(int(a[0]) for a in arguments))


def _split(tokens: list[str]) -> list[list[str]]:
    """Split at top-level commas, stopping at a bracket that closes something outside."""
    parts: list[list[str]] = [[]]
    closers: list[str] = []
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token in ("(", "["):
            closers.append(")" if token == "(" else "]")
        elif token == "<" and previous.upper() in ("ARRAY", "MAP", "MULTISET", "ROW"):
            closers.append(">")
        elif closers and token == closers[-1]:
            closers.pop()
        elif not closers and token in (")", ">") and "AS" not in map(str.upper, parts[-1]):
            break
        if token == "," and not closers:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts
