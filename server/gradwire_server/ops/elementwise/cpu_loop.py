"""Turns a formula into a loop over vectors, straight in LLVM, which is far quicker than Numba.

The kernel takes the output, the inputs, the formula's numbers, a layout, and where to start and
stop among the output's elements. A layout is a count of two or more, then that many of the axes
that `collapsed` gives. Along the first, a stride is 1 or 0.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, codegen

from gradwire._base.tensors import DType, compute_dtype
from gradwire._declarations.formulas import translate
from gradwire_server.ops.elementwise.cpu_functions import (
    FUNCTIONS,
    as_type,
    narrowed,
    stored_type,
    widened,
)
from gradwire_server.ops.elementwise.formulas import Formula
from gradwire_server.toolkit.lanes import DOUBLE, INT8, INT32, INT64, Lanes, branch, call

_LANES = 16
# NumPy's ABI puts an array's address right after the object's header. Python takes far longer to
# find it than a tiny kernel takes to run.
_ADDRESS_OFFSET = object.__basicsize__


def compile_formula(formula: Formula, dtype: DType) -> Callable[..., None]:
    name, arrays = f"{formula.name}_{dtype.name}", 1 + len(formula.inputs)
    parameters = [INT8.as_pointer()] * arrays + [DOUBLE] * len(formula.numbers)
    shape = ir.FunctionType(ir.VoidType(), [*parameters, INT64.as_pointer(), INT64, INT64])
    module = ir.Module(name)
    module.triple = binding.get_process_triple()
    _Loop(ir.Function(module, shape, name), formula, dtype).emit()
    parsed = binding.parse_assembly(str(module), binding.create_context())
    parsed.verify()
    _engine().add_module(parsed)
    _engine().finalize_object()
    numbers = [ctypes.c_double] * len(formula.numbers)
    rest = ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64
    # Such a call releases the GIL.
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.py_object] * arrays, *numbers, *rest)
    return prototype(_engine().get_function_address(name))


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = numba.config.CPU_FEATURES
    machine = binding.Target.from_default_triple().create_target_machine(
        numba.config.CPU_NAME or binding.get_host_cpu_name(),
        codegen.get_host_cpu_features() if features is None else features,
        jit=True,
    )
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


class _Variable:
    def __init__(self, first: Lanes) -> None:
        self._first, self._place = first, cgutils.alloca_once_value(first.code, first.raw)

    def get(self) -> Lanes:
        return self._first.wrap(self._first.code.load(self._place))

    def set(self, value: Lanes) -> None:
        self._first.code.store(value.raw, self._place)


class _Loop:
    def __init__(self, function: Any, formula: Formula, dtype: DType) -> None:
        self._code = code = ir.IRBuilder(function.append_basic_block())
        self._formula = formula
        *given, self._layout, start, stop = function.args
        self._start, self._stop = Lanes(code, start), Lanes(code, stop)
        self._gives = dtype if formula.gives is None else formula.gives
        self._dtypes = [formula.fixed.get(name, dtype) for name in formula.inputs]
        self._computed = stored_type(compute_dtype(dtype))
        self._output, *self._inputs = map(self._address, given, [self._gives, *self._dtypes])
        self._numbers = {
            name: as_type(Lanes(code, number), self._computed).spread(_LANES)
            for name, number in zip(formula.numbers, given[1 + len(formula.inputs) :], strict=True)
        }

    def emit(self) -> None:
        (columns, *steps), (rows, *row_steps) = (self._axis(self._start.like(n)) for n in (0, 1))
        position = _Variable(self._start)
        with self._repeat(lambda: position.get() < self._stop):
            column, row = (
                _Variable(position.get() % columns),
                _Variable(position.get() / columns % rows),
            )
            offsets = self._offsets(position.get() / columns)
            # Divisions are slow, so the rows of one plane follow each other by addition.
            with self._repeat(lambda: (row.get() < rows) & (position.get() < self._stop)):
                at, first = position.get(), column.get()
                count = (columns - first).intrinsic("smin", self._stop - at)
                starts = [x.get() + first * step for x, step in zip(offsets, steps, strict=True)]
                self._emit_row(at, count, starts, steps)
                position.set(at + count)
                column.set(first.like(0))
                row.set(row.get() + 1)
                for offset, step in zip(offsets, row_steps, strict=True):
                    offset.set(offset.get() + step)
        self._code.ret_void()

    def _emit_row(self, at: Lanes, count: Lanes, starts: list[Lanes], steps: list[Lanes]) -> None:
        code = self._code
        with cgutils.for_range_slice(code, INT64(0), count.raw, INT64(_LANES)) as (raw, _):
            done = at.wrap(raw)
            left, names = count - done, dict(self._numbers)
            sources = zip(
                self._formula.inputs, self._inputs, starts, steps, self._dtypes, strict=True
            )
            for name, address, start, step, dtype in sources:
                names[name] = widened(self._load(address, start, done, step, left), dtype)
            positions = (at + done).spread(_LANES) + self._lane_numbers(INT64)
            names["position"] = as_type(positions, self._computed)
            number = at.wrap(ir.VectorType(self._computed, _LANES)(None)).like
            value = translate(self._formula.text, names, number, lambda f, *x: FUNCTIONS[f](*x))
            self._store(narrowed(value, self._gives), at + done, left)

    def _load(self, address: Any, start: Lanes, done: Lanes, step: Lanes, left: Lanes) -> Lanes:
        code = self._code
        # Lanes past the end hold 1, which sends no function down a slow path.
        ones = start.wrap(ir.VectorType(address.type.pointee, _LANES)(None)).like(1)
        pointer = code.bitcast(code.gep(address, [(start + done).raw]), ones.raw.type.as_pointer())

        def in_part() -> Lanes:
            operands = pointer, INT32(1), self._mask(left), ones.raw
            return ones.wrap(
                call(code, f"llvm.masked.load.{ones.suffix}.p0", ones.raw.type, *operands)
            )

        return branch(
            step == 0,
            lambda: start.wrap(code.load(code.gep(address, [start.raw]))).spread(_LANES),
            lambda: branch(left >= _LANES, lambda: ones.wrap(code.load(pointer, align=1)), in_part),
        )

    def _store(self, value: Lanes, at: Lanes, left: Lanes) -> None:
        code = self._code
        pointer = code.bitcast(code.gep(self._output, [at.raw]), value.raw.type.as_pointer())
        with code.if_else((left >= _LANES).raw, likely=True) as (whole, in_part):
            with whole:
                code.store(value.raw, pointer, align=1)
            with in_part:
                operands = value.raw, pointer, INT32(1), self._mask(left)
                call(code, f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), *operands)

    def _mask(self, left: Lanes) -> Any:
        return (self._lane_numbers(INT32) < left.convert("trunc", INT32).spread(_LANES)).raw

    def _lane_numbers(self, element: Any) -> Lanes:
        return self._start.wrap(ir.VectorType(element, _LANES)(list(range(_LANES))))

    def _offsets(self, row: Lanes) -> list[_Variable]:
        """Where each input's part of that row starts."""
        rest, offsets = _Variable(row), [_Variable(row.like(0)) for _ in self._inputs]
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

    def _address(self, array: Any, dtype: DType) -> Any:
        field = self._code.gep(array, [INT64(_ADDRESS_OFFSET)])
        return self._code.load(
            self._code.bitcast(field, stored_type(dtype).as_pointer().as_pointer())
        )

    @contextmanager
    def _repeat(self, condition: Callable[[], Lanes]) -> Iterator[None]:
        code = self._code
        test, body, after = (code.append_basic_block() for _ in range(3))
        code.branch(test)
        code.position_at_end(test)
        code.cbranch(condition().raw, body, after)
        code.position_at_end(body)
        yield
        code.branch(test)
        code.position_at_end(after)
