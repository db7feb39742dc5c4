"""Figures as Markdown, ready for the docs."""

from collections.abc import Mapping
from typing import Any


def format_table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [["", *columns]]
    lines += [
        [name, *(format_figure(row.get(column)) for column in columns)]
        for name, row in rows.items()
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        f"| {first.ljust(widths[0])} | {' | '.join(map(str.rjust, rest, widths[1:]))} |"
        for first, *rest in lines
    )


def print_table(title: str, rows: Mapping[str, Mapping[str, Any]]) -> None:
    print(f"\n{title}\n\n{format_table(rows)}", flush=True)


def format_figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    return "" if value is None else str(value)
