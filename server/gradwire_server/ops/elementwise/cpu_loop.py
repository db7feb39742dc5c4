"""Turns a formula into a loop over vectors.

The kernel is shared over the output's elements. It takes the output, the inputs, the formula's
numbers and a layout. A layout is a count of two or more, then that many of the axes that
`collapsed` gives. Along the first, a stride is 1 or 0.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from gradwire._shared.declarations.formulas import translate
from gradwire._shared.tensors import BOOL, DType, compute_dtype
from gradwire_server.cpu.generated import generated, stored_type
from gradwire_server.cpu.lanes import (
    INT64,
    Lanes,
    branch,
    load_first,
    store_first,
)
from gradwire_server.cpu.native import Variable, repeat
from gradwire_server.ops.elementwise.cpu_functions import (
    FUNCTIONS,
    as_type,
    narrowed,
    widened,
)
from gradwire_server.ops.elementwise.formulas import Formula


@generated
def formula_loop(formula: Formula, dtype: DType, *operands: Any) -> None:
    _Loop(operands, formula, dtype).emit()


class _Loop:
    def __init__(self, operands: Any, formula: Formula, dtype: DType) -> None:
        *given, layout, self._start, self._stop = operands
        self._code, self._layout = layout.code, layout.raw
        self._formula = formula
        self._gives = dtype if formula.gives is None else formula.gives
        self._dtypes = [formula.fixed.get(name, dtype) for name in formula.inputs]
        # A cache line of the widest, so that a loop over booleans is not all overhead.
        self._lanes = 64 if {self._gives, *self._dtypes} == {BOOL} else 16
        self._computed = stored_type(compute_dtype(dtype))
        self._output, *self._inputs = [x.raw for x in given[: 1 + len(formula.inputs)]]
        self._numbers = {
            name: as_type(number, self._computed).spread(self._lanes)
            for name, number in zip(formula.numbers, given[1 + len(formula.inputs) :], strict=True)
        }

    def emit(self) -> None:
        (columns, *steps), (rows, *row_steps) = (self._axis(self._start.like(n)) for n in (0, 1))
        position = Variable(self._start)
        with repeat(self._code, lambda: position.get() < self._stop):
            column, row = (
                Variable(position.get() % columns),
                Variable(position.get() / columns % rows),
            )
            offsets = self._offsets(position.get() / columns)
            # Divisions are slow, so the rows of one plane follow each other by addition.
            with repeat(self._code, lambda: (row.get() < rows) & (position.get() < self._stop)):
                at, first = position.get(), column.get()
                count = (columns - first).intrinsic("smin", self._stop - at)
                starts = [x.get() + first * step for x, step in zip(offsets, steps, strict=True)]
                self._emit_row(at, count, starts, steps)
                position.set(at + count)
                column.set(first.like(0))
                row.set(row.get() + 1)
                for offset, step in zip(offsets, row_steps, strict=True):
                    offset.set(offset.get() + step)

    def _emit_row(self, at: Lanes, count: Lanes, starts: list[Lanes], steps: list[Lanes]) -> None:
        code = self._code
        with cgutils.for_range_slice(code, INT64(0), count.raw, INT64(self._lanes)) as (raw, _):
            done = at.wrap(raw)
            left, names = count - done, dict(self._numbers)
            sources = zip(
                self._formula.inputs, self._inputs, starts, steps, self._dtypes, strict=True
            )
            for name, address, start, step, dtype in sources:
                names[name] = widened(self._load(address, start, done, step, left), dtype)
            lanes = at.wrap(ir.VectorType(INT64, self._lanes)(list(range(self._lanes))))
            positions = (at + done).spread(self._lanes) + lanes
            names["position"] = as_type(positions, self._computed)
            number = at.wrap(ir.VectorType(self._computed, self._lanes)(None)).like
            value = translate(self._formula.text, names, number, lambda f, *x: FUNCTIONS[f](*x))
            self._store(narrowed(value, self._gives), at + done, left)

    def _load(self, address: Any, start: Lanes, done: Lanes, step: Lanes, left: Lanes) -> Lanes:
        code = self._code
        vector = ir.VectorType(address.type.pointee, self._lanes)
        pointer = code.bitcast(code.gep(address, [(start + done).raw]), vector.as_pointer())
        return branch(
            step == 0,
            lambda: start.wrap(code.load(code.gep(address, [start.raw]))).spread(self._lanes),
            lambda: branch(
                left >= self._lanes,
                lambda: start.wrap(code.load(pointer, align=1)),
                lambda: load_first(pointer, left),
            ),
        )

    def _store(self, value: Lanes, at: Lanes, left: Lanes) -> None:
        code = self._code
        pointer = code.bitcast(code.gep(self._output, [at.raw]), value.raw.type.as_pointer())
        with code.if_else((left >= self._lanes).raw, likely=True) as (whole, in_part):
            with whole:
                code.store(value.raw, pointer, align=1)
            with in_part:
                store_first(value, pointer, left)

    def _offsets(self, row: Lanes) -> list[Variable]:
        """Where each input's part of that row starts."""
        rest, offsets = Variable(row), [Variable(row.like(0)) for _ in self._inputs]
        with cgutils.for_range(self._code, self._code.load(self._layout), INT64(1)) as loop:
            size, *steps = self._axis(row.wrap(loop.index))
            for offset, step in zip(offsets, steps, strict=True):
                offset.set(offset.get() + rest.get() % size * step)
            rest.set(rest.get() / size)
        return offsets

    def _axis(self, number: Lanes) -> list[Lanes]:
        width = 1 + len(self._inputs)
        places = [(number * width + (1 + entry)).raw for entry in range(width)]
        return [number.wrap(self._code.load(self._code.gep(self._layout, [at]))) for at in places]
