"""docs/numpy.md: what NumPy can do with an expression."""

import inspect
from collections import defaultdict

from gradwire._numpy.table import FUNCTIONS, Function

_INTRODUCTION = """# NumPy's functions

`make protos` generates this page from the table that answers NumPy's calls. These functions take
[expressions](python.md#expressions). They give NumPy's values, shapes and dtypes, except where a
note or the [rules for dtypes](python.md#dtypes) say otherwise. Each takes the parameters that are
listed, and an elementwise ufunc of two operands also has `outer`. Any other function or parameter
is a `TypeError` that names it.
"""
# By the module that declares them.
_SECTIONS = {
    "elementwise": "Each element",
    "reductions": "Reductions and running results",
    "shapes": "Shapes",
    "joining": "Joining, splitting and padding",
    "creation": "New tensors",
    "indexing": "Picking elements",
    "sorting": "Sorting and searching",
    "products": "Products",
    "einsum": "Products",
    "linalg": "Linear algebra",
    "calculus": "Differences, integrals and interpolation",
}


def page() -> str:
    sections = {title: defaultdict(list) for title in _SECTIONS.values()}
    for name, function in sorted(FUNCTIONS.items()):
        title = _SECTIONS[function.build.__module__.rpartition(".")[2]]
        sections[title][_parameters(function), function.note].append(f"`{name}`")
    text = _INTRODUCTION
    for title, rows in sections.items():
        text += f"\n## {title}\n\n| `np.` | Parameters | Note |\n|---|---|---|\n"
        for (parameters, note), names in rows.items():
            text += f"| {', '.join(names)} | `{parameters}` | {note} |\n"
    return text


def _parameters(function: Function) -> str:
    bare = [x.replace(default=x.empty) for x in function.signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1].replace(", /", "")
