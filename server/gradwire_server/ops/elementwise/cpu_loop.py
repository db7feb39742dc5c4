"""Turns a graph into loops over vectors.

The kernel takes the outputs, the inputs, the numbers, any partial sums, and a layout: a Header,
then two or more of a Domain's axes. It is shared over blocks of the domain's elements. If it has
closing sums, each block leaves a row of partial sums, and a second launch adds up those rows.
"""

import re
from typing import Any, NamedTuple

from llvmlite import ir

from gradwire._shared.declarations.formulas import translate
from gradwire._shared.tensors import BOOL
from gradwire_server.cpu import native
from gradwire_server.cpu.generated import Memory, generated, stored_type
from gradwire_server.cpu.lanes import DOUBLE, INT32, INT64, Lanes
from gradwire_server.cpu.loops import store_uncached
from gradwire_server.cpu.native import Local, count, repeat
from gradwire_server.ops.elementwise.cpu_functions import FUNCTIONS, as_type, narrowed, widened
from gradwire_server.ops.elementwise.cpu_reductions import Running
from gradwire_server.ops.elementwise.cpu_sweep import Place, Stream, choose, lane_numbers, sweep
from gradwire_server.ops.elementwise.graph import Extent, Graph, Kind
from gradwire_server.ops.elementwise.schedule import Loop, schedule

# Among the partial sums, each closing sum has a multiple of this many places.
SUMS_ALIGNMENT = 32
_MOST_WIDE_COST = 192
# Polynomials, and a quantizer's rounding, in which each instruction waits for the one before.
_LONG_CHAIN = re.compile(r"\b(exp|expm1|log|log1p|tanh|erf|rint)\(")


class Header(NamedTuple):
    size: Any
    # Elements in a block: whole rows, if the graph has rows.
    span: Any
    # Places in a row of partial sums: for one sum over the rows, and in all.
    columns: Any
    width: Any
    is_second_launch: Any
    axis_count: Any


@generated
def graph_loop(graph: Graph, is_uncached: bool, *operands: Any) -> None:
    """`is_uncached` writes the outputs past the caches."""
    _Kernel(graph, is_uncached, operands).emit()


def _lanes_of(graph: Graph) -> int:
    if all(node.dtype == BOOL for node in graph.nodes):
        # A cache line, so that the loop is not all overhead.
        return 64
    # Several of AVX2's registers at once hide a long chain's latency, of which erf has the most.
    # Otherwise one is as quick, and leaves fewer rows with a slow rest.
    texts = " ".join([node.text for node in graph.nodes if node.extent is Extent.FULL])
    if "erf(" in texts and graph.cost <= _MOST_WIDE_COST and len(schedule(graph).loops) == 1:
        return 32
    has_halves = any(node.dtype.itemsize == 2 for node in graph.nodes)
    return 16 if _LONG_CHAIN.search(texts) or has_halves or "+avx512f" in native.features() else 8


class _Kernel:
    def __init__(self, graph: Graph, is_uncached: bool, operands: Any) -> None:
        *given, self._layout, self._start, self._stop = operands
        self._graph, self._nodes, self._schedule = graph, graph.nodes, schedule(graph)
        self._code, self._lanes, self._is_uncached = self._start.code, _lanes_of(graph), is_uncached
        self._header = Header(*[self._layout[at] for at in range(len(Header._fields))])
        self._outputs: list[Memory] = given[: len(graph.results)]
        rest = iter(given[len(graph.results) :])
        self._given = {at: next(rest) for at in graph.inputs + graph.numbers}
        self._partial_sums: Any = next(rest, None)
        # By node: its value as it is computed with, and as it is stored. Those of scalars and of
        # rows have one lane, and are spread for the loops.
        self._values: dict[int, Lanes] = {}
        self._stored: dict[int, Lanes] = {}
        self._spread: dict[int, Lanes] = {}
        self._running: dict[int, Running] = {}
        self._depth, *self._steps = self._axis(self._start.like(0))

    def emit(self) -> None:
        code, header = self._code, self._header
        if self._graph.closing:
            with code.if_then((header.is_second_launch != 0).raw, likely=False):
                self._add_partial_sums()
                code.ret(INT64(0))
        self._compute_once(self._schedule.scalars, self._start.like(0))
        if not self._graph.closing:
            self._walk(self._start, self._stop)
            return
        with count(self._start, self._stop) as block:
            self._block_sums = self._partial_sums + block * header.width
            with count(block.like(0), header.width, self._lanes) as place:
                (self._block_sums + place).store(self._zeros(DOUBLE, self._lanes))
            totals = [at for at in self._graph.closing if self._nodes[at].extent is Extent.TOTAL]
            self._running = {at: Running(code, self._nodes[at], self._lanes) for at in totals}
            self._walk(block, block + 1)
            for at in totals:
                self._block_sums[self._offset_of(at)] = self._running[at].total()

    def _walk(self, first_block: Lanes, last_block: Lanes) -> None:
        """Along the first axis, a stride is 1 or 0."""
        code, columns, span = self._code, self._depth, self._header.span
        rows, *row_steps = self._axis(span.like(1))
        position = Local(first_block * span)
        stop = (last_block * span).intrinsic("smin", self._header.size)
        with repeat(code, lambda: position.get() < stop):
            column, row = Local(position.get() % columns), Local(position.get() / columns)
            offsets = self._offsets(row.get())
            plane_end = row.get() - row.get() % rows + rows
            # Divisions are slow, so the rows of one plane follow each other by addition.
            with repeat(code, lambda: (row.get() < plane_end) & (position.get() < stop)):
                at, first = position.get(), column.get()
                length = (columns - first).intrinsic("smin", stop - at)
                starts = zip(self._graph.broadcasts, offsets, self._steps, strict=True)
                streams = {x: self._broadcast(x, by.get(), first, step) for x, by, step in starts}
                self._emit_row(row.get(), at, length, streams)
                position.set(at + length)
                column.set(0)
                row.set(row.get() + 1)
                for offset, step in zip(offsets, row_steps, strict=True):
                    offset.set(offset.get() + step)

    def _broadcast(self, input: int, offset: Lanes, first: Lanes, step: Lanes) -> Stream:
        start = self._given[input] + (offset + first * step)
        repeated = Memory.on_stack(self._code, start.dtype, self._lanes)
        repeated.store(start[0].spread(self._lanes))
        return Stream(choose(step == 0, repeated, start), -step)

    def _emit_row(self, row: Lanes, at: Lanes, length: Lanes, streams: dict[int, Stream]) -> None:
        self._compute_once(self._schedule.first, row)
        for loop in self._schedule.loops:
            along = [x for x in loop.reductions if self._nodes[x].extent is Extent.ROW]
            self._running |= {x: Running(self._code, self._nodes[x], self._lanes) for x in along}
            inputs = [x for x in loop.nodes if self._nodes[x].kind is Kind.INPUT]
            reads = [streams.get(x) or Stream(self._given[x] + at) for x in inputs]
            reads += [Stream(self._outputs[x] + at) for x in loop.reloads.values()]
            writes = [Stream(self._outputs[x] + at) for x in loop.stores]
            with sweep(length, self._lanes, reads, writes) as place:
                sources = dict(zip([*inputs, *loop.reloads], place.reads, strict=True))
                self._emit_vector(loop, place, sources, at)
            for x in along:
                self._set_reduced(x, self._running[x].total().spread(1), self._depth)
                self._spread[x] = self._across(self._values[x])
            self._compute_once(loop.after, row)
        for output, result in zip(self._outputs, self._graph.results, strict=True):
            if result.extent is Extent.ROW:
                (output + row).store(self._stored[result.node])

    def _compute_once(self, nodes: list[int], row: Lanes) -> None:
        """For scalars, or for a row."""
        for at in nodes:
            if (kind := self._nodes[at].kind) is Kind.INPUT:
                self._set_stored(at, (self._given[at] + row).load(1))
            elif kind is Kind.NUMBER:
                self._set(at, self._given[at].spread(1))
            else:
                self._set(at, self._formula(at, self._values, 1))
            self._spread[at] = self._across(self._values[at])

    def _emit_vector(self, loop: Loop, place: Place, sources: dict[int, Memory], at: Lanes) -> None:
        lanes, values = self._lanes, dict(self._spread)
        for x in sorted([*loop.reloads, *loop.nodes]):
            if x in sources:
                self._set_stored(x, sources[x].load(lanes))
            elif self._nodes[x].kind is Kind.POSITION:
                self._set(x, self._positions(x, place.column + (0 if self._graph.has_rows else at)))
            else:
                self._set(x, self._formula(x, values, lanes))
            values[x] = self._values[x]
        for x in loop.reductions:
            term = values[self._nodes[x].operands[0]]
            if self._nodes[x].extent is Extent.COLUMN:
                sums = self._block_sums + (self._offset_of(x) + place.column)
                sums.store(sums.load(lanes) + as_type(term, DOUBLE))
            else:
                self._running[x].add(term, place.is_inside)
        for target, x in zip(place.writes, loop.stores.values(), strict=True):
            stored = self._stored[x]
            self._store(target, stored if stored.count == lanes else self._across(stored))

    def _positions(self, at: int, first: Lanes) -> Lanes:
        element = INT32 if stored_type(self._nodes[at].dtype) == INT32 else INT64
        numbers = lane_numbers(self._code, element, self._lanes)
        return as_type(first, element).spread(self._lanes) + numbers

    def _formula(self, at: int, values: dict[int, Lanes], lanes: int) -> Lanes:
        node = self._nodes[at]
        names = {name: values[x] for name, x in zip(node.names, node.operands, strict=True)}
        number = self._zeros(stored_type(self._graph.literal_dtype(node)), lanes).like
        value: Lanes = translate(node.text, names, number, lambda f, *x: FUNCTIONS[f](*x))
        return value

    def _set(self, at: int, value: Lanes) -> None:
        self._set_stored(at, narrowed(value, self._nodes[at].dtype))
        if value.width == 1 and self._nodes[at].dtype == BOOL:
            self._values[at] = value

    def _set_stored(self, at: int, stored: Lanes) -> None:
        self._stored[at], self._values[at] = stored, widened(stored, self._nodes[at].dtype)

    def _set_reduced(self, at: int, total: Lanes, terms: Lanes) -> None:
        if self._nodes[at].kind is Kind.MEAN:
            total /= as_type(terms, DOUBLE).spread(total.count or 1)
        self._set(at, total)

    def _store(self, target: Memory, value: Lanes) -> None:
        if self._is_uncached:
            store_uncached(target, value)
        else:
            target.store(value)

    def _add_partial_sums(self) -> None:
        """It is shared over runs of SUMS_ALIGNMENT columns."""
        header, lanes = self._header, self._lanes
        end = (header.size + header.span - 1) / header.span * header.width
        for output, (at, extent) in zip(self._outputs, self._graph.results, strict=True):
            if at not in self._graph.closing:
                continue
            columns = self._depth if extent is Extent.COLUMN else end.like(1)
            first = self._start * SUMS_ALIGNMENT
            length = (self._stop * SUMS_ALIGNMENT).intrinsic("smin", columns) - first
            with sweep(length, lanes, [], [Stream(output + first)]) as place:
                sums = self._partial_sums + (self._offset_of(at) + first + place.column)
                total = Local(self._zeros(DOUBLE, lanes))
                with count(end.like(0), end, header.width) as row:
                    total.set(total.get() + (sums + row).load(lanes))
                self._set_reduced(at, total.get(), header.size / columns)
                place.writes[0].store(self._stored[at])

    def _offset_of(self, closing: int) -> Lanes:
        """In a row of partial sums."""
        earlier = [self._nodes[at].extent for at in self._graph.closing if at < closing]
        offset: Lanes = self._header.columns * earlier.count(Extent.COLUMN)
        return offset + SUMS_ALIGNMENT * earlier.count(Extent.TOTAL)

    def _offsets(self, row: Lanes) -> list[Local]:
        """Where the part of that row starts, in each input that is broadcast."""
        rest, offsets = Local(row), [Local(row.like(0)) for _ in self._graph.broadcasts]
        if offsets:
            with count(row.like(1), self._header.axis_count) as axis:
                size, *steps = self._axis(axis)
                for offset, step in zip(offsets, steps, strict=True):
                    offset.set(offset.get() + rest.get() % size * step)
                rest.set(rest.get() / size)
        return offsets

    def _axis(self, number: Lanes) -> list[Lanes]:
        width = 1 + len(self._graph.broadcasts)
        return [self._layout[number * width + (len(Header._fields) + at)] for at in range(width)]

    def _across(self, single: Lanes) -> Lanes:
        return single.wrap(self._code.extract_element(single.raw, INT32(0))).spread(self._lanes)

    def _zeros(self, element: Any, lanes: int) -> Lanes:
        return Lanes(self._code, ir.VectorType(element, lanes)(None))
