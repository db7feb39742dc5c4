"""The table of operators at the end of docs/onnx.md."""

from collections import defaultdict
from typing import Any

from gradwire._onnx.graph import STRUCTURAL
from gradwire._onnx.operators import OPERATORS

_HEAD = "| Operators | Attrs | Limits |\n|---|---|---|\n"


def page(text: str) -> str:
    declared = {name: (x.attrs, x.limits) for name, x in OPERATORS.items()} | STRUCTURAL
    rows = defaultdict(list)
    for name, (attrs, limits) in sorted(declared.items()):
        rows[", ".join(_attr(*entry) for entry in sorted(attrs.items())), limits].append(name)
    lines = [f"| {', '.join(names)} | {' | '.join(cells)} |\n" for cells, names in rows.items()]
    return text.partition(_HEAD)[0] + _HEAD + "".join(lines)


def _attr(name: str, values: tuple[Any, ...]) -> str:
    return f"`{name}`" + f" ({', '.join(map(str, values))})" * (values not in ((), (0, 1)))
