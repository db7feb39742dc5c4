"""The tables at the ends of docs/onnx-operators.md and docs/onnx.md."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import onnx

from gradwire._onnx.graph import STRUCTURAL, is_expanded
from gradwire._onnx.operators import OPERATORS
from gradwire._onnx.operators.refused import REFUSED
from gradwire._onnx.operators.table import NEWEST_OPSET

_RULES = "| Operators | Attrs | Limits |\n|---|---|---|\n"
_REFUSED = "| Reason | Operators |\n|---|---|\n"


def operators_page(text: str) -> str:
    declared = {name: (x.attrs, x.limits) for name, x in OPERATORS.items()} | STRUCTURAL
    rows = defaultdict(list)
    for name, (attrs, limits) in sorted(declared.items()):
        rows[", ".join(_attr(*entry) for entry in sorted(attrs.items())), limits].append(name)
    expanded = [name for name in _default_domain() if is_expanded(name, NEWEST_OPSET)]
    rows["all", "Runs as its [function body](#functions)."] = expanded
    table = _lines([", ".join(names), *cells] for cells, names in rows.items())
    return f"{text.partition(_RULES)[0]}{_RULES}{table}\n## Refused operators\n\n{_refused()}"


def manual(text: str) -> str:
    return text.partition(_REFUSED)[0] + _refused()


def _default_domain() -> list[str]:
    schemas = onnx.defs.get_all_schemas_with_history()
    return sorted({x.name for x in schemas if not x.domain and x.since_version <= NEWEST_OPSET})


def _refused() -> str:
    rows = defaultdict(list)
    for name in _default_domain():
        if name not in OPERATORS | STRUCTURAL and not is_expanded(name, NEWEST_OPSET):
            rows[REFUSED.get(name, "gradwire has no rule for it")].append(name)
    return _REFUSED + _lines([reason, ", ".join(names)] for reason, names in sorted(rows.items()))


def _lines(rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def _attr(name: str, values: tuple[Any, ...]) -> str:
    return f"`{name}`" + f" ({', '.join(map(str, values))})" * (values not in ((), (0, 1)))
