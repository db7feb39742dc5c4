"""Writes a recipe as the struct that the loops in kernels.cu take, and the kernels that run it."""

from collections.abc import Mapping, Sequence

from gradwire_server.ops.attention.recipe import (
    Evaluator,
    OperandSource,
    Recipe,
    RowSum,
    Scaling,
    ScoreOperand,
    Softmax,
)

_ELEMENT = "const Tile& tile, const Square* sources, int row, int column"
_SOURCE = """
struct Recipe {{
  static constexpr int VIEWS = {views}, SOURCES = {sources}, SINKS = {sinks};
  static constexpr bool IS_BACKWARD = {is_backward:d}, HAS_SINK_BY_QUERY = {has_sink_by_query:d};
  {members};

  __device__ void multiply_sources(const Tile& tile, Square* sources) const {{ {multiplied} }}
  __device__ T logit({element}) const {{ {logit} }}
  __device__ T term({element}, T softmax) const {{ {term} }}
  __device__ void weigh({element}, T softmax, T sum, Square* weights) const {{ {weighed} }}
  __device__ void multiply_by_query(const Tile& tile, const Square* weights) const {{ {by_query} }}
  __device__ void multiply_by_key(const Tile& tile, const Square* weights) const {{ {by_key} }}
}};

extern "C" __global__ void by_query({parameters}, T* statistics, const i64* table, T* sums) {{
  attend_by_query(Recipe{{{names}}}, table, statistics, sums);
}}
"""
_BY_KEY = """
extern "C" __global__ void by_key({parameters}, const T* statistics, const i64* table,
                                  const T* sums, i64 in_group) {{
  attend_by_key(Recipe{{{names}}}, table, statistics, sums, in_group);
}}
"""


def source_of(recipe: Recipe, are_flags: Sequence[bool]) -> str:
    """`are_flags` has an entry for each view but the statistics."""
    written, sources = (
        {sink.result for sink in recipe.sinks},
        recipe.numbered(OperandSource).values(),
    )
    members = [
        f"{'const ' * (at not in written)}{'Flag' if is_flag else 'T'}* view{at}"
        for at, is_flag in enumerate(are_flags)
    ]
    multiplied = [
        f"sources[{at}] = tile.source({_view(x.by_query)}, {_view(x.by_key)}, "
        f"{_scale(x.scalings)});"
        for at, x in enumerate(sources)
    ]
    weights = {f"weights[{at}].at[row][column] =": x.weights for at, x in enumerate(recipe.sinks)}
    (softmax,), sums = recipe.numbered(Softmax).values(), recipe.numbered(RowSum).values()
    template = _SOURCE + _BY_KEY * any(sink.by_key for sink in recipe.sinks)
    return template.format(
        views=len(members) + 1,
        sources=len(sources),
        sinks=max(1, len(recipe.sinks)),
        is_backward=recipe.is_backward,
        has_sink_by_query=not all(sink.by_key for sink in recipe.sinks),
        members="; ".join(members),
        parameters=", ".join(members),
        names=", ".join(f"view{at}" for at in range(len(members))),
        element=_ELEMENT,
        multiplied=" ".join(multiplied),
        logit=_statements(recipe, {"return": softmax.operand}),
        term="".join([_statements(recipe, {"return": x.operand}) for x in sums]) or "return 0;",
        weighed=_statements(recipe, weights),
        by_query=_sinks(recipe, False),
        by_key=_sinks(recipe, True),
    )


def _view(number: int) -> str:
    return f"view{number}, {number}"


def _sinks(recipe: Recipe, by_key: bool) -> str:
    return " ".join(
        f"tile.sink<{by_key:d}>(weights[{at}], {_view(x.factor)}, {_view(x.result)}, "
        f"{_scale(x.scalings)});"
        for at, x in enumerate(recipe.sinks)
        if x.by_key == by_key
    )


def _scale(scalings: Sequence[Scaling]) -> str:
    lines: list[str] = []
    value = _writing_to(lines).scaled("x", scalings, lambda view: f"*view{view}")
    return f"[&](T x) {{ {' '.join(lines)} return {value}; }}"


def _statements(recipe: Recipe, wanted: Mapping[str, int]) -> str:
    """Computes each node, and ends with a statement for each that starts with its key."""
    known = {
        x: f"sources[{at}].at[row][column]" for at, x in enumerate(recipe.numbered(OperandSource))
    }
    known |= dict.fromkeys(recipe.numbered(Softmax), "softmax")
    known |= dict.fromkeys(recipe.numbered(RowSum), "sum")
    for at, operand in recipe.numbered(ScoreOperand).items():
        known[at] = f"widen(view{operand.view}[tile.place({operand.view}, row, column)])"
    lines: list[str] = []
    ends = [f"{start} {_writing_to(lines).node(recipe, x, known)};" for start, x in wanted.items()]
    return " ".join(lines + ends)


def _writing_to(lines: list[str]) -> Evaluator:
    def call(function: str, *operands: str) -> str:
        name = f"v{len(lines)}"
        lines.append(f"const auto {name} = f::{function}({', '.join(operands)});")
        return name

    return Evaluator(lambda number: f"(T){number!r}", call)
