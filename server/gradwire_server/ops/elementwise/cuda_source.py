"""Writes a graph's kernels in CUDA, on top of kernels.cu.

A kernel takes the outputs, the inputs, the strides of those that are broadcast, and the numbers.
Node n's value is `vn`, and `sn` as it is stored.
"""

from gradwire._shared.declarations.formulas import translate
from gradwire._shared.tensors import BOOL, DType, compute_dtype
from gradwire_server.cuda.launch import C_NAMES
from gradwire_server.ops.elementwise.graph import Extent, Graph, Kind
from gradwire_server.ops.elementwise.schedule import Loop, schedule

_ELEMENTS = """
extern "C" __global__ void {name}({parameters}, i64 size, int rank, Axes sizes) {{
  const Place place = {{thread_number() * RUN, size, rank, sizes}};
  if (place.first >= size) return;
  {before}
#pragma unroll
  for (int lane = 0; lane < RUN; ++lane) {{
    {body}
  }}
  {after}
}}
"""
# A team of `width` threads takes `span` rows in turn. It owns one row of the partial sums.
_ROWS = """
extern "C" __global__ void {name}({parameters}, double* __restrict__ sums, i64 rows, i64 span,
                                  int width, int rank, Axes sizes) {{
  const i64 team = thread_number() / width, depth = sizes.at[0];
  const int lane = thread_number() - team * width;
  if ((thread_number() - threadIdx.x % 32) / width * span >= rows) return;
  {before}
  for (i64 turn = 0; turn < span; ++turn) {{
    // A team with no row left still takes part in its warp's shuffles.
    const i64 row = smaller(team * span + turn, rows - 1), first = row * depth;
    const i64 end = row == team * span + turn ? depth : 0;
    {body}
  }}
}}
"""
_COLUMNS = """
extern "C" __global__ void {name}_columns({parameters}, const double* __restrict__ sums, i64 rows,
                                          i64 teams, i64 depth, int width) {{
  const i64 column = thread_number() / width;
  if (column >= depth) return;
  {body}
}}
"""


def source_of(graph: Graph, name: str) -> str:
    writer = _Writer(graph)
    if not graph.has_rows:
        return writer.on_elements(name)
    return writer.on_rows(name) + (writer.on_columns(name) if graph.closing else "")


def _computed(dtype: DType) -> str:
    return "bool" if dtype == BOOL else C_NAMES[compute_dtype(dtype)]


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes, self._schedule = graph, graph.nodes, schedule(graph)
        self._types = [C_NAMES[node.dtype] for node in graph.nodes]
        self._outputs = [
            f"{self._types[x.node]}* __restrict__ out{at}" for at, x in enumerate(graph.results)
        ]
        inputs = [f"const {self._types[at]}* __restrict__ in{at}" for at in graph.inputs]
        inputs += [f"Axes by{at}" for at in graph.broadcasts]
        inputs += [f"{self._types[at]} in{at}" for at in graph.numbers]
        self._parameters = ", ".join(self._outputs + inputs)
        self._scalars = [self._once(at, "0") for at in self._schedule.scalars]

    def on_elements(self, name: str) -> str:
        (loop,), before, body = self._schedule.loops, list(self._scalars), []
        for at in loop.nodes:
            if self._nodes[at].kind is Kind.INPUT:
                strides = f", by{at}" * (at in self._graph.broadcasts)
                before.append(f"const auto run{at} = place.read(in{at}{strides});")
                body.append(self._load(at, f"run{at}.at[lane]"))
            else:
                body.append(self._compute(at, "place.first + lane"))
        before += [f"Run<{self._types[at]}> results{x};" for x, at in loop.stores.items()]
        body += [f"results{x}.at[lane] = s{at};" for x, at in loop.stores.items()]
        return _ELEMENTS.format(
            name=name,
            parameters=self._parameters,
            before="\n  ".join(before),
            body="\n    ".join(body),
            after="\n  ".join([f"place.write(out{x}, results{x});" for x in loop.stores]),
        )

    def on_rows(self, name: str) -> str:
        body = [
            f"const i64 start{at} = offset_of(row, rank, sizes, by{at}, 1);"
            for at in self._graph.broadcasts
        ]
        body += [self._once(at, "row") for at in self._schedule.first]
        for loop in self._schedule.loops:
            body += self._loop(loop) + [self._once(at, "row") for at in loop.after]
        body += [
            f"if (end && lane == 0) out{x}[row] = s{at};"
            for x, (at, extent) in enumerate(self._graph.results)
            if extent is Extent.ROW
        ]
        before = "\n  ".join(self._scalars)
        return _ROWS.format(
            name=name, parameters=self._parameters, before=before, body="\n    ".join(body)
        )

    def on_columns(self, name: str) -> str:
        body, closing = [], self._graph.closing
        for output, (at, _) in enumerate(self._graph.results):
            if at in closing:
                sums = f"sums + {closing.index(at)} * depth + column"
                total = f"column_sum({sums}, teams, {len(closing)} * depth, width)"
                body += [self._reduced(at, total, "rows")]
                body += [f"if (threadIdx.x % width == 0) out{output}[column] = s{at};"]
        parameters = ", ".join(self._outputs)
        return _COLUMNS.format(name=name, parameters=parameters, body="\n  ".join(body))

    def _loop(self, loop: Loop) -> list[str]:
        closing, before, after = self._graph.closing, [], []
        body = [self._load(at, f"out{x}[first + column]") for at, x in loop.reloads.items()]
        for at in loop.nodes:
            is_broadcast = at in self._graph.broadcasts
            place = f"start{at} + column * by{at}.at[0]" if is_broadcast else "first + column"
            is_input = self._nodes[at].kind is Kind.INPUT
            body += [
                self._load(at, f"in{at}[{place}]") if is_input else self._compute(at, "column")
            ]
        for at in loop.reductions:
            node, term = self._nodes[at], f"v{self._nodes[at].operands[0]}"
            if at in closing:
                total = f"sums[(team * {len(closing)} + {closing.index(at)}) * depth + column]"
                body.append(f"{total} = (turn ? {total} : 0.0) + {term};")
                continue
            way, start = "Adding", f"double r{at} = 0;"
            if node.kind is Kind.MAX:
                way, start = (
                    "Greatest",
                    f"{_computed(node.dtype)} r{at} = __int_as_float(0xFF800000);",
                )
            before.append(start)
            body.append(f"r{at} = {way}::join(r{at}, {term});")
            after.append(self._reduced(at, f"across<{way}>(width, r{at})", "depth"))
        body += [f"out{x}[first + column] = s{at};" for x, at in loop.stores.items()]
        head = "for (i64 column = lane; column < end; column += width) {"
        return [*before, head, *[f"  {line}" for line in body], "}", *after]

    def _once(self, at: int, index: str) -> str:
        """For a scalar, or for a row."""
        if self._nodes[at].kind is Kind.FORMULA:
            return self._compute(at, "")
        return self._load(at, f"in{at}" if at in self._graph.numbers else f"in{at}[{index}]")

    def _compute(self, at: int, position: str) -> str:
        node = self._nodes[at]
        if node.kind is Kind.POSITION:
            return self._load(at, f"({self._types[at]})({position})")
        literal = _computed(self._graph.literal_dtype(node))
        value = translate(
            node.text,
            {name: f"v{x}" for name, x in zip(node.names, node.operands, strict=True)},
            lambda number: f"({literal}){number!r}",
            lambda function, *operands: f"f::{function}({', '.join(operands)})",
        )
        return self._load(at, f"stored<{self._types[at]}>({value})")

    def _reduced(self, at: int, total: str, terms: str) -> str:
        divided = f" / {terms}" * (self._nodes[at].kind is Kind.MEAN)
        return self._load(at, f"stored<{self._types[at]}>({total}{divided})")

    def _load(self, at: int, stored: str) -> str:
        return f"const auto s{at} = {stored}; [[maybe_unused]] const auto v{at} = widen(s{at});"
